"""Risk models from a simulated hospital's records."""

from pathlib import Path

from methylmark.simulate.health_records import hospital
from methylmark.workflows.health_records.analysis import ehr_study
from methylmark.workflows.study import Study


def run(folder: Path, *, random_state: int, n_jobs: int | None) -> Study:
    # With so few patients, the cancer must be commoner and its causes stronger than they really are.
    study = hospital(60_000, effect=1.5, incidence=0.0015, random_state=random_state).write(folder, subfolder="input")
    return ehr_study(study, random_state=random_state, n_jobs=n_jobs)
