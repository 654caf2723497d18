"""The paper's ranking: test each feature, order the significant ones by their difference, and prune."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from methylmark.parallel import thread_map
from methylmark.schema import InputError
from methylmark.select.matrix import Block, FeatureMatrix
from methylmark.select.pruning import KEPT, NOT_REACHED, Pruning, prune
from methylmark.select.sizes import impute_split
from methylmark.stats.fdr import benjamini_hochberg
from methylmark.stats.moderated import ModeratedT, compare, moderate
from methylmark.stats.moments import Contrast

_MAX_CORRELATION = {"methylation": 0.9, "mrna": 0.7, "mirna": 0.7}


@dataclass(frozen=True)
class RankingRules:
    """The numbers of the ranking. `methylmark.StepwiseForest` describes each."""

    fdr: float = 0.01
    min_log_fc: float = 0.5
    n_top: int = 1000
    max_correlation: float | None = None
    min_significant: int = 10
    max_missing: float = 0.25
    gains_only: bool = False

    def __post_init__(self) -> None:
        shares = {"fdr": self.fdr, "max_correlation": self.max_correlation or 0, "max_missing": self.max_missing}
        for name, share in shares.items():
            if not 0 <= share <= 1:
                raise InputError(f"{name} must be between 0 and 1, not {share:g}.")
        if self.n_top < 1:
            raise InputError(f"n_top must be 1 or more, not {self.n_top}.")


@dataclass(frozen=True)
class Differential:
    """How the features of one modality differ between the classes of one training set."""

    block: Block
    test: ModeratedT
    difference: np.ndarray  # of mean betas, or of mean log2 expression
    eligible: np.ndarray  # observed often enough in both classes
    significant: np.ndarray
    ranked_all: bool  # too few were significant, so the others follow them in the ranking


@dataclass(frozen=True)
class Ranking:
    """The ranked features of one training set, as columns of the whole matrix."""

    differentials: list[Differential]
    top: np.ndarray
    limits: np.ndarray  # the correlation above which each of them is pruned
    rows: np.ndarray  # the training set
    pruning: Pruning

    @property
    def kept(self) -> np.ndarray:
        """The features that survive pruning, best first."""
        return self.top[self.pruning.kept]

    @property
    def ranked_all(self) -> bool:
        """Whether a modality had too few significant features."""
        return any(differential.ranked_all for differential in self.differentials)

    def pruned_in_full(self, matrix: FeatureMatrix) -> "Ranking":
        """The ranking with its pruning carried on to the last of the top features."""
        return replace(self, pruning=_prune_top(matrix, self.top, self.limits, self.rows, None))

    def associations(self, fdr: float) -> tuple[np.ndarray, np.ndarray]:
        """For each feature of the matrix: the sign of its difference, and whether its adjusted p is below `fdr`."""
        n_features = sum(len(found.block.columns) for found in self.differentials)
        direction, associated = np.empty(n_features, dtype=np.int8), np.empty(n_features, dtype=bool)
        for found in self.differentials:
            direction[found.block.columns] = np.where(found.difference < 0, -1, 1)
            associated[found.block.columns] = found.eligible & found.test.significant(fdr)
        return direction, associated

    def differential_table(self, names: pd.Index) -> pd.DataFrame:
        """Every feature's test, in the matrix's order."""
        parts = [
            pd.DataFrame(
                {
                    "difference": found.difference,
                    "log2_fold_change": found.test.effect,
                    "t": found.test.t,
                    "p": (p := found.test.p),
                    "adjusted_p": benjamini_hochberg(p),
                    "significant": found.significant,
                },
                index=found.block.columns,
            )
            for found in self.differentials
        ]
        return pd.concat(parts).sort_index().set_axis(names.rename("feature"))

    def table(self, names: pd.Index) -> pd.DataFrame:
        """The top features in order, with the better-ranked feature that pruned each, if any did."""
        pruned_by, top = self.pruning.pruned_by, names[self.top]
        table = {
            "rank": np.arange(1, len(top) + 1),
            "kept": pruned_by == KEPT,
            "pruned_by": np.where(pruned_by >= 0, top[np.maximum(pruned_by, 0)], ""),
            "correlation": np.where(pruned_by >= 0, self.pruning.correlation, np.nan),
        }
        return pd.DataFrame(table, index=top.rename("feature"))[pruned_by != NOT_REACHED]


def rank_features(
    matrix: FeatureMatrix,
    y: np.ndarray,
    training_sets: Sequence[np.ndarray],
    rules: RankingRules,
    *,
    n_kept: int | None = None,
    n_jobs: int | None = 1,
) -> list[Ranking]:
    """Rank the features on each training set's own samples. Pruning stops once `n_kept` features are kept.

    Beta differences and fold changes do not compare, so each modality is ranked alone and they take turns.
    """
    by_block = [_test_block(block, y, matrix.covariates, training_sets, rules, n_jobs) for block in matrix.blocks]

    def rank(number: int) -> Ranking:
        differentials = [tests[number] for tests in by_block]
        tops = [_top_features(differential, rules.n_top) for differential in differentials]
        if not any(map(len, tops)):
            raise InputError(
                f"No feature {'gains methylation' if rules.gains_only else 'varies'} and is measured in "
                f"{1 - rules.max_missing:.0%} of both classes. "
                "Remove the samples with most missing values, or raise --max-missing."
            )
        limits = [rules.max_correlation or _MAX_CORRELATION[block.modality] for block in matrix.blocks]
        turns = np.argsort(np.concatenate([np.arange(len(top)) for top in tops]), kind="stable")
        top, limit = np.concatenate(tops)[turns], np.repeat(limits, list(map(len, tops)))[turns]
        rows = training_sets[number]
        return Ranking(differentials, top, limit, rows, _prune_top(matrix, top, limit, rows, n_kept))

    return thread_map(rank, range(len(training_sets)), n_jobs)


def _prune_top(
    matrix: FeatureMatrix, top: np.ndarray, limits: np.ndarray, rows: np.ndarray, n_kept: int | None
) -> Pruning:
    values, _ = impute_split(matrix.take(top), rows, rows[:0])
    return prune(values, max_correlation=limits, n_kept=n_kept)


def _test_block(
    block: Block,
    y: np.ndarray,
    covariates: np.ndarray | None,
    training_sets: Sequence[np.ndarray],
    rules: RankingRules,
    n_jobs: int | None,
) -> list[Differential]:
    contrasts = partial(compare, y=y, training_sets=training_sets, covariates=covariates, n_jobs=n_jobs)
    differences = None if block.tested is block.values else [found.difference for found in contrasts(block.values)]
    tested = contrasts(block.tested)
    # A fitted model keeps the first set's results, which as views would keep all the others in memory.
    tested[0] = Contrast(*map(np.copy, tested[0]))
    differences = differences and [differences[0].copy(), *differences[1:]]

    def test(number: int) -> Differential:
        found = tested[number]
        result = moderate(found.difference, found.unscaled, found.variance, found.df)
        difference = result.effect if differences is None else differences[number]
        n_controls, n_cases = np.bincount(y[training_sets[number]], minlength=2) * (1 - rules.max_missing)
        eligible = (found.n_cases >= n_cases) & (found.n_controls >= n_controls) & (np.abs(result.t) > 0)
        if rules.gains_only:
            eligible &= difference > 0
        significant = eligible & result.significant(rules.fdr) & (np.abs(result.effect) > rules.min_log_fc)
        too_few = int(np.count_nonzero(significant)) < max(rules.min_significant, 1)
        return Differential(block, result, difference, eligible, significant, too_few)

    return thread_map(test, range(len(training_sets)), n_jobs)


def _top_features(found: Differential, n_top: int) -> np.ndarray:
    """The significant features by falling size of difference, then the others if those are too few."""
    tiers = [found.significant, found.eligible & ~found.significant] if found.ranked_all else [found.significant]
    ranked = []
    for tier in tiers:
        members = np.flatnonzero(tier)
        size = np.abs(found.difference[members])
        if len(members) > n_top:
            large = size >= np.partition(size, -n_top)[-n_top]
            members, size = members[large], size[large]
        ranked.append(members[np.argsort(-size, kind="stable")])
    return found.block.columns[np.concatenate(ranked)[:n_top]]
