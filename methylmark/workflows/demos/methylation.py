"""A panel for PDAC against pancreatitis from simulated arrays, then applied to new simulated patients."""

from pathlib import Path

from methylmark import schema
from methylmark.io.matrix import read_matrix, write_matrix
from methylmark.io.tables import write_table
from methylmark.simulate.tissue import tissue_cohort, write_cohort
from methylmark.workflows.discovery import discover
from methylmark.workflows.study import Study


def run(folder: Path, *, random_state: int, n_jobs: int | None) -> Study:
    inputs = folder / "input"
    write_cohort(tissue_cohort(random_state=random_state), inputs)
    tissue = read_matrix(inputs / "simulated_beta.tsv.gz", samples=inputs / "simulated_samples.tsv")
    tissue.uns[schema.SIMULATED] = True
    result = discover(
        tissue,
        label="diagnosis",
        case="PDAC",
        control="CP",
        annotation=inputs / "simulated_probes.tsv",
        random_state=random_state,
        n_jobs=n_jobs,
    )
    new_patients = tissue_cohort(6, 6, 0, random_state=random_state + 1)
    write_matrix(new_patients, inputs / "simulated_new_patients.tsv.gz", decimals=4)
    scores = result.panel.predict(new_patients).join(new_patients.obs["diagnosis"])
    write_table(scores, folder / "simulated_new_patient_scores.tsv")
    return result
