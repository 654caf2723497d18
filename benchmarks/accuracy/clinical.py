"""The accuracy figures of `clinical`: ``python -m benchmarks.accuracy.clinical [urine|stool|noise]...``."""

import logging
from pathlib import Path

import click
import numpy as np
import pandas as pd

import methylmark as mm

DATA = Path(__file__).resolve().parents[3] / "shared" / "data" / "clinical"
URINE = ["age", "creatinine", "LYVE1", "REG1B", "TFF1", "plasma_CA19_9"]


def urine():
    """The row Cohort2 is of models trained on cohort 1."""
    for name, control in (("all others", [1, 2]), ("benign disease", 2)):
        for keep in ([], URINE):
            options = {"columns": URINE, "keep": keep, "leave_out": "patient_cohort", "n_jobs": 1}
            table = DATA / "debernardi2020/debernardi.csv"
            study = mm.clinical(table, label="diagnosis", case=3, control=control, **options)
            print(
                f"PDAC against {name}, {'keeping all' if keep else 'selecting among'} six\n{study.by_cohort.round(3)}"
            )


def stool():
    folder = DATA / "crc_five_cohorts"
    options = {"abundances": folder / "species.tsv.gz", "columns": [], "leave_out": "studyID", "n_jobs": 1}
    study = mm.clinical(folder / "samples.tsv", label="study_condition", case="CRC", control="control", **options)
    print(study.by_cohort.round(3), study.by_cohort.mean().round(3), sep="\n")


def noise(n_tables=100):
    """Simulated tables of 40 x 28 with no signal, under both protocols, with fewer resamples than the defaults."""
    protocols = {"nested": {"n_repeats": 2, "fold_bootstraps": 50}, "published": {"n_repeats": 8}}
    for preset, options in protocols.items():
        rows = []
        for seed in range(n_tables):
            table = pd.DataFrame(np.random.default_rng([7, seed]).normal(size=(40, 28))).add_prefix("x")
            options |= {"classifiers": [], "n_bootstraps": 50, "random_state": seed, "n_jobs": 1}
            study = mm.clinical(table.assign(y=[0, 1] * 20), label="y", case=1, control=0, preset=preset, **options)
            accuracy = study.classifiers["accuracy"].iloc[0]
            rows.append({"auc": study.auc, "accuracy": accuracy, "covers": study.auc_ci[0] <= 0.5 <= study.auc_ci[1]})
        print(preset, pd.DataFrame(rows).mean().round(3).to_dict())


FIGURES = {figure.__name__: figure for figure in (urine, stool, noise)}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(FIGURES)))
def main(names):
    logging.disable(logging.WARNING)
    for name in names or FIGURES:
        FIGURES[name]()


if __name__ == "__main__":
    main()
