"""The elastic-net path beside glmnet, and the whole of `clinical` beside the paper's protocol in caret."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import Job, cli, python, rscript

SMALL_TABLE = Path(__file__).resolve().parents[3] / "shared/data/clinical/crc_five_cohorts/small_40x28.tsv"
CARET = f"source('{Path(__file__).parents[1] / 'caret.R'}')"
CONTRAST = ("--label", "case", "--case", 1, "--control", 0, "--jobs", 1)
PATH_SETUP = """
import numpy as np, methylmark as mm
table = np.fromfile("{name}").reshape({n}, -1)
X, y = table[:, 1:], table[:, 0]
mm.stats.elastic_net_path(X[:, :2], y)
"""
R_PATH_SETUP = """
suppressPackageStartupMessages(library(glmnet))
table <- matrix(readBin("{name}", "double", 1e7), {n}, byrow = TRUE); x <- table[, -1]; y <- table[, 1]
invisible(glmnet(x[, 1:2], y, "binomial"))
"""


def problem(n, p):
    """Simulated labels, then correlated features of which five matter."""
    rng = np.random.default_rng(5)
    X = rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
    return np.column_stack([rng.logistic(size=n) < X[:, :5] @ [1, -1, 0.5, -0.5, 0.5], X])


def jobs(size, folder):
    for n, p, repeats in [(40, 28, 50), (600, 30, 20)] if size == "small" else [(600, 850, 3), (20_000, 200, 1)]:
        given = {"name": f"problem_{n}_{p}.bin", "n": n}
        problem(n, p).tofile(folder / given["name"])
        ours = f"for _ in range({repeats}): mm.stats.elastic_net_path(X, y, alpha=0.5)"
        theirs = f"for (i in 1:{repeats}) fit <- glmnet(x, y, 'binomial', alpha = 0.5)"
        yield Job(
            f"Elastic-net path, {n:,} x {p}, {repeats} times",
            {"Python": python(ours, setup=PATH_SETUP.format(**given))},
            {"glmnet": rscript(theirs, setup=R_PATH_SETUP.format(**given))},
        )
    table = SMALL_TABLE
    if size == "large" or not table.exists():
        table, values = folder / "table.tsv", problem(*((2000, 200) if size == "large" else (40, 28)))
        frame = pd.DataFrame(values[:, 1:]).add_prefix("x").assign(case=values[:, 0].astype(int))
        frame.rename(index="s{}".format).to_csv(table, sep="\t")
    shape = "2,000 x 200" if size == "large" else "40 x 28"
    ways = {}
    for preset in ("nested", "published") if size == "small" else ("nested",):
        call = f"mm.clinical('{table}', label='case', case=1, control=0, preset='{preset}', n_jobs=1).save('result')"
        ways[f"Python, {preset}"] = python(call)
        ways[f"CLI, {preset}"] = cli("clinical", table, *CONTRAST, "--preset", preset, "--out", "result")
    peers = {"caret": rscript(f"found <- suppressWarnings(paper_protocol('{table}'))", setup=CARET)}
    yield Job(f"`clinical`, {shape}, one core", ways, peers if size == "small" else {})
