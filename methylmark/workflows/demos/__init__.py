"""Simulated studies with their whole analysis. Each is a module here, with ``run(folder, *, random_state, n_jobs)``."""

from methylmark.io.atomic import PathLike, atomic_folder
from methylmark.plugins import load_member
from methylmark.workflows.study import Study


def demo(name: str = "methylation", *, out: PathLike, random_state: int = 0, n_jobs: int | None = -1) -> Study:
    """Simulate a study, analyse it, and write both its input files and its results into the folder `out`."""
    run = load_member(__name__, name, what="demo").run
    with atomic_folder(out) as folder:
        study = run(folder, random_state=random_state, n_jobs=n_jobs)
        study.write_files(folder)
    return study
