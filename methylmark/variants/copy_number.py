"""One sample's copy-number profile and tumour fraction."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from methylmark.stats.copy_number_hmm import COPIES, SUBCLONAL, Solution, fit_solutions, run_starts, states_under
from methylmark.variants.depth_ratios import DepthBins

_EVENTS = np.array(["", "loss", "neutral", "gain", "amplification", "high amplification"])
# Healthy plasma is short of reads here even after GC correction. It gets segments, but no say in the fit.
_BIASED_CHROMOSOME = "chr19"
_CLOSE_SCORE = 5.0  # a solution within this of the best one cannot be ruled out


@dataclass(frozen=True)
class CopyNumber:
    """`bins` has each bin's ``log2_ratio``, the ``expected`` one, and its ``copies`` in the tumour."""

    bins: pd.DataFrame
    solutions: list[Solution]  # best first
    reads: int

    def summary(self) -> dict[str, float]:
        """The sample's row of the result."""
        best = self.solutions[0]
        close = [fit.tumor_fraction for fit in self.solutions if fit.score >= best.score - _CLOSE_SCORE]
        return _describe(best) | {
            "lowest_fit": min(close),
            "highest_fit": max(close),
            "noise": float(1.4826 * self.bins["log2_ratio"].diff().abs().median()),
            "reads": self.reads,
        }

    def solution_table(self) -> pd.DataFrame:
        """A row per solution, best first."""
        rows = [_describe(fit) | {"log_likelihood": fit.log_likelihood, "score": fit.score} for fit in self.solutions]
        return pd.DataFrame(rows)

    def segments(self) -> pd.DataFrame:
        """Runs of one state, with 0-based, half-open coordinates."""
        opens = (self.bins["chrom"] != self.bins["chrom"].shift()).to_numpy()
        number = run_starts(self.bins["state"].to_numpy(), opens).searchsorted(np.arange(len(opens)), "right")
        segments = self.bins.groupby(number).agg(
            chrom=("chrom", "first"),
            start=("start", "first"),
            end=("end", "last"),
            bins=("end", "size"),
            log2_ratio=("log2_ratio", "median"),
            copies=("copies", "first"),
            subclonal=("subclonal", "first"),
        )
        return segments.assign(event=_EVENTS[segments["copies"]]).reset_index(drop=True)


def call_copy_number(
    reads: np.ndarray, bins: DepthBins, *, normal: np.ndarray | float = 0.0, subclones: bool = True
) -> CopyNumber:
    """Correct a sample's counts, take off the `normal` log ratios, and fit the model."""
    ratios = bins.log_ratios(reads) - normal
    seen = np.isfinite(ratios)
    table = bins.table.loc[seen, ["chrom", "start", "end"]].reset_index(drop=True)
    chromosomes = pd.factorize(table["chrom"])[0]
    trusted = (table["chrom"] != _BIASED_CHROMOSOME).to_numpy() | (table["chrom"].nunique() == 1)

    def fit(values: np.ndarray, subclones: bool) -> tuple[list[Solution], np.ndarray, np.ndarray]:
        solutions = fit_solutions(values[trusted], chromosomes[trusted], bin_size=bins.size, subclones=subclones)
        return solutions, states_under(solutions[0], values, chromosomes, bin_size=bins.size), solutions[0].means

    _, states, means = fit(ratios[seen], False)
    known = np.full(len(reads), np.nan)
    known[seen] = means[states] - means[states].mean()
    ratios = (bins.log_ratios(reads, known + normal) - normal)[seen]
    solutions, states, means = fit(ratios, subclones)
    table = table.assign(log2_ratio=ratios, expected=means[states], copies=COPIES[states], subclonal=SUBCLONAL[states])
    return CopyNumber(table.assign(state=states), solutions, int(reads.sum()))


def _describe(fit: Solution) -> dict[str, float]:
    return {
        "tumor_fraction": fit.tumor_fraction,
        "ploidy": fit.ploidy,
        "genome_altered": fit.altered,
        "genome_subclonal": fit.subclonal,
        "subclone_share": fit.subclone_share,
    }
