"""Risk models from a simulated hospital's records."""

from pathlib import Path

from methylmark.simulate.health_records import hospital
from methylmark.workflows.health_records.analysis import ehr_study
from methylmark.workflows.study import Study


def run(folder: Path, *, random_state: int, n_jobs: int | None) -> Study:
    # A twenty-fifth of the paper's patients, so the planted effects are stronger than real ones.
    study = hospital(40_000, effect=1.5, incidence=0.002, random_state=random_state).write(folder, subfolder="input")
    return ehr_study(study, random_state=random_state, n_jobs=n_jobs)
