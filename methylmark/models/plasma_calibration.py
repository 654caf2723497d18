"""Setting a plasma scorer's threshold on held-out controls, and testing that whole procedure on held-out patients."""

from dataclasses import dataclass
from itertools import combinations

import msgspec
import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark.evaluate.cohort import Cohort
from methylmark.evaluate.control_threshold import ControlThreshold, control_threshold, controls_needed
from methylmark.evaluate.splits import assign_folds
from methylmark.models.plasma_learners import Learner
from methylmark.panel.parts import Marker, Scorer
from methylmark.panel.prediction import decide, examine
from methylmark.panel.provenance import CONTENT
from methylmark.schema import InputError

N_FOLDS = 5
FEWEST_CONTROLS = N_FOLDS


@dataclass(frozen=True)
class Calibrated:
    """A scorer with its threshold, and how it did on samples that it had not seen."""

    scorer: Scorer
    placed: ControlThreshold
    n_controls: int  # the patients whose scores placed it
    held_out: pd.DataFrame  # a row per sample, as `apply` gives it, with its ``fold``


def calibrate_scorer(
    learner: Learner,
    markers: list[Marker],
    data: AnnData,
    cohort: Cohort,
    *,
    specificity: float,
    random_state: int = 0,
    nested: bool = True,
) -> Calibrated:
    """Fit on all the samples, with a threshold from the controls' scores under models that did not see them.

    With `nested`, each fold's calls use a threshold that was also placed without that fold. Without it, they use the
    final threshold, and say nothing of its specificity.
    """
    folds = assign_folds(cohort.y, cohort.patients, N_FOLDS, np.random.default_rng(random_state))

    def scored_without(*left_out: int) -> pd.DataFrame:
        tested = np.isin(folds, left_out)
        rows = np.flatnonzero(tested & ((cohort.y == 0) | (len(left_out) == 1)))
        table = examine(learner.fit(np.flatnonzero(~tested)), markers, data[rows])
        return table.assign(row=rows, fold=folds[rows] + 1)

    held_out = pd.concat([scored_without(fold) for fold in range(N_FOLDS)]).sort_values("row")
    scores = _control_scores(held_out, cohort)
    if len(scores) < FEWEST_CONTROLS:
        reasons = held_out["reason"][(cohort.y == 0) & (held_out["reason"] != "")]
        raise InputError(
            f"Only {len(scores)} controls could be scored by {learner.method}, and calibration needs "
            f"{FEWEST_CONTROLS}. Of {reasons.index[0]!r}: {reasons.iloc[0]}."
        )
    enough = len(scores) >= controls_needed(specificity)
    lowest = learner.lowest_threshold if enough else learner.lowest_with_few_controls
    placed = control_threshold(scores, specificity, at_least=lowest)
    thresholds = np.full(N_FOLDS, placed.threshold)
    if nested:
        pairs = {pair: scored_without(*pair) for pair in combinations(range(N_FOLDS), 2)}
        for fold in range(N_FOLDS):
            others = pd.concat([table[table["fold"] != fold + 1] for pair, table in pairs.items() if fold in pair])
            inner = _control_scores(others, cohort)
            thresholds[fold] = (
                control_threshold(inner, specificity, at_least=lowest).threshold if len(inner) else np.inf
            )
    held_out = decide(held_out, thresholds[folds]).assign(threshold=thresholds[folds])
    scorer = msgspec.structs.replace(learner.fit(np.arange(len(cohort))), threshold=placed.threshold, calibrated=True)
    return Calibrated(scorer, placed, len(scores), held_out.drop(columns=["row", CONTENT], errors="ignore"))


def _control_scores(examined: pd.DataFrame, cohort: Cohort) -> np.ndarray:
    """One score for each control patient: that of their first sample that can be called at all."""
    usable = examined[(cohort.y[examined["row"]] == 0) & (examined["reason"] == "")].sort_values("row")
    return usable["score"].to_numpy()[~pd.Index(cohort.patients[usable["row"]]).duplicated()]
