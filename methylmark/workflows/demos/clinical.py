"""Markers and nomograms from a simulated clinic's table and stool profiles, then applied to new patients."""

from pathlib import Path

from methylmark.io.tables import write_table
from methylmark.simulate.clinic import clinic
from methylmark.workflows.clinical_markers.analysis import clinical
from methylmark.workflows.scoring import apply
from methylmark.workflows.study import Study


def run(folder: Path, *, random_state: int, n_jobs: int | None) -> Study:
    patients = clinic(random_state=random_state)
    result = clinical(
        patients.table,
        label="diagnosis",
        case="PDAC",
        control="control",
        exclude="stage",
        abundances=patients.write(folder / "input")[1],
        ratios="RI/FN=Roseburia/Fusobacterium",
        n_repeats=2,
        random_state=random_state,
        n_jobs=n_jobs,
    )
    new = clinic(6, 6, random_state=random_state + 1)
    table, stool = new.write(folder / "input", name="simulated_new")
    has_taxa = any(marker.modality == "microbiome" for marker in result.panel.markers)
    scores = apply(result.panel, stool if has_taxa else table, samples=table)
    write_table(scores.join(new.table["diagnosis"]), folder / "simulated_new_patient_scores.tsv")
    return result
