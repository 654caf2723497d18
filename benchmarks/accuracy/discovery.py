"""The accuracy of `discover`: ``python -m benchmarks.accuracy.discovery [CHECK...]``. Some checks need R."""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import methylmark as mm
from benchmarks import SHARED_DATA
from benchmarks.speed import discovery as speed
from benchmarks.timing import measure, rscript

SIMULATED = {"label": "diagnosis", "case": "PDAC", "control": "CP"}
REAL = {
    "tcga_lihc_chr3": {"case": "tumor", "control": "normal"},
    "tcga_coad_dmtest": {"case": "tumor", "control": "normal"},
    "liver_hcc_cirrhosis": {"case": "HCCHCV", "control": "CirrHCV"},
}
# Fixed before any coverage was measured. Smaller forests and panels than the defaults keep 800 nested runs short.
SIGNALS = {"weak": {"effect": 0.06, "penetrance": 0.5}, "strong": {"effect": 0.3, "penetrance": 0.7}}
LIGHT = {"n_trees": 100, "max_features": 20}


def read_real(name):
    folder = SHARED_DATA / "methylation" / name
    data = mm.io.read_matrix(folder / "beta.tsv.gz", samples=folder / "samples.tsv")
    return data[data.obs["label"].isin(REAL[name].values())].copy()


def real():
    """Nested figures on public cohorts, with default settings."""
    for name, contrast in REAL.items():
        result = mm.discover(read_real(name), label="label", **contrast)
        print(f"{name}: {result!r}\n  select once  {result.optimistic_auc:.3f}")


def shuffled(n_shuffles=50):
    """Labels shuffled among the samples. Patients stay whole."""
    for name, settings in (("liver_hcc_cirrhosis", {}), ("tcga_lihc_chr3", LIGHT)):
        data, figures = read_real(name), []
        for seed in range(n_shuffles):
            data.obs["label"] = np.random.default_rng(seed).permutation(data.obs["label"].to_numpy())
            result = mm.discover(data, label="label", **REAL[name], **settings, n_repeats=2, random_state=seed)
            figures.append((result.auc, result.optimistic_auc, result.auc_ci[0] <= 0.5 <= result.auc_ci[1]))
        nested, once, covered = np.mean(figures, axis=0)
        print(f"{name}: nested {nested:.3f}, select once {once:.3f}, interval holds 0.5 in {covered:.0%}")


def coverage(n_cohorts=200):
    """How often the interval holds the frozen panel's AUC on 4,000 fresh simulated patients."""
    for n in (40, 300):
        for signal, truth in SIGNALS.items():
            rows = []
            for seed in range(n_cohorts):
                design = {"n_features": 300, "n_regions": 4, "population": seed, **truth}
                cohort = mm.simulate.tissue_cohort(n // 2, n // 2, 0, **design)
                cohort.var = cohort.var[[]]
                result = mm.discover(cohort, **SIMULATED, **LIGHT, random_state=seed, n_jobs=1)
                fresh = mm.simulate.tissue_cohort(2000, 2000, 0, **design, random_state=1)
                scores = result.panel.predict(fresh).dropna(subset="score")
                actual = mm.evaluate.auc(fresh.obs.loc[scores.index, "diagnosis"] == "PDAC", scores["score"])
                low, high = result.auc_ci
                rows.append(
                    {"covered": low <= actual <= high, "nested": result.auc, "actual": actual, "width": high - low}
                )
            print(n, signal, pd.DataFrame(rows).mean().round(3).to_dict(), flush=True)


def regions(n_cohorts=20):
    """The simulator's default cohort: 8 planted regions of 6 CpGs among 5,000 probes."""
    for name, design in (("default", {}), ("effect 0.2", {"effect": 0.2})):
        rows = []
        for seed in range(n_cohorts):
            cohort = mm.simulate.tissue_cohort(population=seed, **design)
            result = mm.discover(cohort, **SIMULATED, n_repeats=1)
            planted = cohort.var["planted"]
            found = planted[result.panel.features]
            hit = set(found) - {""}
            rows.append(
                {
                    "CpG precision": (found != "").mean(),
                    "CpG recall within found regions": (found != "").sum() / planted.isin(hit).sum(),
                    "region recall": len(hit) / planted[planted != ""].nunique(),
                    "region recall of the ranking": planted[result.ranking.index].replace("", None).nunique() / 8,
                }
            )
        print(name, pd.DataFrame(rows).mean().round(3).to_dict())


def limma():
    """Real M-values with 3% of them removed."""
    data = read_real("liver_hcc_cirrhosis")
    m, y = mm.stats.beta_to_m(data.X.astype(float)), (data.obs["label"] == "HCCHCV").to_numpy(dtype=int)
    with tempfile.TemporaryDirectory() as folder:
        for share in (0, 0.03):
            m[np.random.default_rng(0).random(m.shape) < share] = np.nan
            np.savetxt(Path(folder, "m.txt"), np.column_stack([y, m]).T)
            code = """x <- as.matrix(read.table('m.txt')); fit <- limma::eBayes(limma::lmFit(x[-1, ], cbind(1, x[1, ])))
                write.table(cbind(fit$t[, 2], fit$p.value[, 2]), 'r.txt', row.names = FALSE, col.names = FALSE)"""
            measure(rscript(code), Path(folder))
            ours, theirs = mm.stats.moderated_t(m, y), np.genfromtxt(Path(folder, "r.txt"))
            gap = np.nanmax(np.abs(np.column_stack([ours.t, ours.p]) / theirs - 1))
            print(f"{share:.0%} missing: t and p differ from limma's by a share of {gap:.1e} at most")


def ranger():
    """The mean AUC at each size, on the speed benchmark's large problem."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = next(speed.jobs("large", folder))
        for command in (job.ours["Python"], job.peers["ranger"]):
            measure(command, folder)
        ours, theirs = (np.loadtxt(folder / file).mean(axis=0) for file in ("ours.txt", "ranger.txt"))
        print(f"The mean AUC differs from ranger's by {np.abs(ours - theirs).max():.4f} at most")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    checks = {check.__name__: check for check in (real, shuffled, coverage, regions, limma, ranger)}
    for chosen in sys.argv[1:] or checks:
        checks[chosen]()
