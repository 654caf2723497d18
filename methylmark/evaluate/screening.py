"""What a test means in the clinic: sensitivity at a fixed specificity, and predictive values at a prevalence."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from methylmark.evaluate.evaluation import Evaluation
from methylmark.evaluate.intervals import Interval, wilson_interval
from methylmark.evaluate.metrics import Roc, choose_threshold, roc_curve
from methylmark.schema import InputError

_EDGE = 1e-12


def sensitivity_at_specificity(
    evaluation: Evaluation, specificities: Sequence[float] = (0.9, 0.95, 0.98, 0.99)
) -> pd.DataFrame:
    """A row per target: the most sensitive threshold that reaches it on the held-out scores, and what it gives.

    These are points of the ROC curve, not a test of a threshold fixed in advance. The sensitivity's interval allows
    for the cases, and for where other controls would have put the threshold. Cross-validated scores are pooled here,
    since one fold has too few controls to place a high specificity.
    """
    y, scores = (evaluation.predictions[name].to_numpy() for name in ("is_case", "score"))
    n_cases, n_controls = count_patients(evaluation.predictions)
    roc, rows = roc_curve(y, scores), []
    for target in specificities:
        threshold = choose_threshold(y, scores, specificity=target)
        sensitivity, specificity = np.mean(scores[y == 1] >= threshold), np.mean(scores[y == 0] < threshold)
        lenient, strict = wilson_interval(target, n_controls)
        # Where even the top control may lie below the target's threshold, the data cannot bound the sensitivity.
        bounded = target**n_controls < 0.05
        placed = (_read_off(roc, strict) if bounded else 0.0, _read_off(roc, lenient))
        interval = _square_and_add(sensitivity, wilson_interval(sensitivity, n_cases), placed)
        rows.append(
            {"threshold": threshold}
            | with_interval("specificity", specificity, wilson_interval(specificity, n_controls))
            | with_interval("sensitivity", sensitivity, interval)
        )
    return pd.DataFrame(rows, index=pd.Index(specificities, name="target_specificity"))


def interpolated_sensitivity(y: np.ndarray, scores: np.ndarray, specificity: float) -> float:
    """The ROC curve's height at a specificity, between its points if need be, as pROC's ``coords``."""
    return _read_off(roc_curve(y, scores), specificity)


def ppv_npv(sensitivity: float, specificity: float, prevalence: float) -> tuple[float, float]:
    """The positive and negative predictive values. One is NaN where the test never gives that call."""
    if not 0 < prevalence < 1:
        raise InputError(f"The prevalence is a share between 0 and 1, such as 0.01, not {prevalence:g}.")
    found, missed = sensitivity * prevalence, (1 - sensitivity) * prevalence
    cleared, alarmed = specificity * (1 - prevalence), (1 - specificity) * (1 - prevalence)
    return _share(found, alarmed), _share(cleared, missed)


def predictive_values(evaluation: Evaluation, prevalences: Sequence[float] = (0.001, 0.01, 0.1, 0.5)) -> pd.DataFrame:
    """A row per prevalence: the PPV and NPV of the evaluation's own calls, with 95% intervals.

    The intervals come from those of the likelihood ratios, so a specificity of 100% in few controls still gives a
    low limit for the PPV.
    """
    found, cleared = (
        (evaluation.sensitivity, *evaluation.sensitivity_ci),
        (evaluation.specificity, *evaluation.specificity_ci),
    )
    missed, alarmed = ((1 - rate, 1 - high, 1 - low) for rate, low, high in (found, cleared))
    rows = []
    for prevalence in prevalences:
        ppv, npv = ppv_npv(evaluation.sensitivity, evaluation.specificity, prevalence)
        odds = prevalence / (1 - prevalence)
        rows.append(
            with_interval("ppv", ppv, _posterior_interval(found, alarmed, odds))
            | with_interval("npv", npv, _posterior_interval(cleared, missed, 1 / odds))
        )
    return pd.DataFrame(rows, index=pd.Index(prevalences, name="prevalence"))


def with_interval(name: str, value: float, interval: Interval) -> dict[str, float]:
    """Three cells of a table. A report shows them as one: ``0.90 (0.80 to 0.95)``."""
    return {name: float(value), f"{name}_low": interval[0], f"{name}_high": interval[1]}


def count_patients(predictions: pd.DataFrame) -> tuple[int, int]:
    """How many patients gave the cases, and the controls, among some predictions."""
    is_case = predictions["is_case"] == 1
    return predictions["patient"][is_case].nunique(), predictions["patient"][~is_case].nunique()


def _read_off(roc: Roc, specificity: float) -> float:
    at = min(int(roc.specificity.searchsorted(specificity - _EDGE)), len(roc.specificity) - 1)
    if roc.specificity[at] <= specificity + _EDGE:
        return float(roc.sensitivity[at])
    return float(np.interp(specificity, roc.specificity[at - 1 : at + 1], roc.sensitivity[at - 1 : at + 1]))


def _square_and_add(value: float, first: Interval, second: Interval) -> Interval:
    below = math.hypot(value - first[0], max(value - second[0], 0))
    above = math.hypot(first[1] - value, max(second[1] - value, 0))
    return max(value - below, 0.0), min(value + above, 1.0)


def _share(part: float, rest: float) -> float:
    return part / (part + rest) if part + rest else math.nan


def _posterior_interval(right: tuple[float, ...], wrong: tuple[float, ...], prior_odds: float) -> Interval:
    """From the rates (each with its limits) at which a call is given rightly and wrongly."""
    low = prior_odds * _lowest_ratio(right[0], right[1], wrong[0], wrong[2])
    high = _lowest_ratio(wrong[0], wrong[1], right[0], right[2]) / prior_odds
    return low / (1 + low), 1 / (1 + high)


def _lowest_ratio(top: float, top_low: float, bottom: float, bottom_high: float) -> float:
    """Donner and Zou's lower limit of a ratio, from its terms' own limits, in a form that holds at zero."""
    product, reach = top * bottom, top_low * (2 * top - top_low)
    root = math.sqrt(max(product**2 - reach * bottom_high * (2 * bottom - bottom_high), 0))
    return reach / (product + root) if reach > 0 else 0.0
