"""The forest sweep, the moderated t test and the whole of `discover`, beside R's ranger and limma."""

from pathlib import Path

import numpy as np
import pandas as pd

import methylmark as mm
from benchmarks.timing import Job, cli, python, rscript

R_SETUP = f"source('{Path(__file__).parents[1] / 'ranger.R'}')"
CONTRAST = ("--label", "diagnosis", "--case", "PDAC", "--control", "CP")
SWEEP_SETUP = """
import numpy as np, pandas as pd, methylmark as mm
table = pd.read_csv("problem.tsv", sep="\\t")
X, y = table.filter(regex="^x").to_numpy(), table["y"].to_numpy()
splits = [(np.flatnonzero(c == 0), np.flatnonzero(c == 1)) for c in table.filter(regex="^split").to_numpy().T]
mm.select.sweep(X[:, :2], y, splits, n_trees=1)
"""
T_SETUP = """
import numpy as np, methylmark as mm
X, y = np.random.default_rng(0).normal(size=({features}, {samples})).T, np.arange({samples}) % 2
mm.stats.moderated_t(X[:, :9], y)
"""


def write_problem(folder, n_samples, n_sizes):
    """Simulated features in rank order, whose signal fades down the ranking, with their splits."""
    rng, y = np.random.default_rng(11), (np.arange(n_samples) % 5 < 3).astype(int)
    X = rng.normal(size=(n_samples, n_sizes)) + 0.5 * rng.normal(size=(n_samples, 1))
    X += y[:, None] * np.linspace(1.2, 0.2, n_sizes)
    splits = mm.evaluate.rotating_splits(mm.evaluate.Cohort.from_labels(y))
    tested = {f"split{i}": np.isin(np.arange(n_samples), test).astype(int) for i, (_, test) in enumerate(splits)}
    pd.DataFrame(X).add_prefix("x").assign(y=y, **tested).to_csv(folder / "problem.tsv", sep="\t", index=False)


def write_study(folder, n_samples, n_features):
    if not (folder / "beta.tsv").exists():
        n_cases, n_regions = n_samples * 3 // 5, n_features // 2000 + 20
        data = mm.simulate.tissue_cohort(
            n_cases, n_samples - n_cases, 0, n_features=n_features, n_regions=n_regions, population=7
        )
        mm.io.write_table(data.obs, folder / "samples.tsv")
        mm.io.write_matrix(data, folder / "beta.tsv")


def jobs(size, folder):
    n_samples, n_sizes, n_features = (302, 100, 485_577) if size == "large" else (40, 20, 27_578)
    write_problem(folder, n_samples, n_sizes)
    yield Job(
        f"Forest sweep, {n_samples} samples, sizes 1-{n_sizes}, one thread",
        {"Python": python("np.savetxt('ours.txt', mm.select.sweep(X, y, splits, n_jobs=1))", setup=SWEEP_SETUP)},
        {
            "ranger": rscript(
                "write.table(ranger_sweep(p$x, p$y, p$tested), 'ranger.txt', row.names = FALSE, col.names = FALSE)",
                setup=f"{R_SETUP}; p <- read_problem()",
            )
        },
    )
    shape = f"{n_features:,} x {n_samples}"
    r_matrix = f"x <- matrix(rnorm({n_features * n_samples}), {n_features}); y <- seq_len({n_samples}) %% 2"
    t_setup = T_SETUP.format(features=n_features, samples=n_samples)
    yield Job(
        f"Moderated t, {shape}",
        {"Python": python("mm.stats.moderated_t(X, y).adjusted_p", setup=t_setup)},
        {
            "limma": rscript(
                "p <- p.adjust(eBayes(lmFit(x, cbind(1, y)))$p.value[, 2], 'BH')", setup=f"library(limma); {r_matrix}"
            )
        },
    )
    write_study(folder, n_samples, n_features)
    read = "mm.io.read_matrix('beta.tsv', samples='samples.tsv')"
    yield Job(
        f"`discover`, nested, {shape} text",
        {
            "Python": python(f"mm.discover({read}, label='diagnosis', case='PDAC', control='CP')"),
            "CLI": cli("discover", "beta.tsv", "--samples", "samples.tsv", *CONTRAST, "--out", "result"),
        },
        {"fread, limma, ranger; unnested": rscript("aucs <- select_once('beta.tsv', 'samples.tsv')", setup=R_SETUP)},
    )
    yield Job(
        f"`apply`, {shape} text",
        {
            "Python": python("mm.apply('result/panel.json', 'beta.tsv')"),
            "CLI": cli("apply", "result/panel.json", "beta.tsv", "--out", "scores.tsv"),
        },
    )
    yield Job(
        f"`refit`, {shape} text",
        {
            "Python": python(f"mm.refit('result/panel.json', {read}, label='diagnosis', case='PDAC', control='CP')"),
            "CLI": cli("refit", "result/panel.json", "beta.tsv", "--samples", "samples.tsv", *CONTRAST, "--out", "new"),
        },
    )
