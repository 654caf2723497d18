"""Telling what a matrix measures, and on which scale, from its ids and values."""

import re
from collections.abc import Sequence

import numpy as np

from methylmark.schema import MODALITIES, SCALES, InputError, find_name

PROBE_ID = re.compile(r"cg\d{8}|ch\.\w+\.\d+[FR]|rs\d+", re.IGNORECASE)

_METHYLATION_SCALES = ("beta", "m", "percent")
_BETA_SLACK = 0.25  # batch correction pushes betas a little past 0 and 1
_LARGEST_M = 40


def looks_like_probes(ids: Sequence[str]) -> bool:
    """Whether most of `ids` are Illumina methylation probes."""
    sample = ids[:: max(len(ids) // 200, 1)]
    return 2 * sum(PROBE_ID.match(name) is not None for name in sample) > len(sample)


def settle_scale(
    values: np.ndarray, ids: Sequence[str], *, modality: str | None, scale: str | None, where: object
) -> tuple[str, str]:
    """The modality and scale of `values`, checked where stated. Percentages become betas, in place."""
    low, high = float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
    if np.isnan(low):
        raise InputError(f"{where} holds no values: every cell is missing.")
    span = f"{where} has values from {low:g} to {high:g}"
    scale = scale and find_name(scale, SCALES, what="scale")
    if modality is not None:
        modality = find_name(modality, MODALITIES, what="modality")
    elif looks_like_probes(ids) or scale in _METHYLATION_SCALES or (low >= 0 and high <= 1):
        modality = "methylation"
    else:
        raise InputError(f"{span}, which are not betas, and no probe ids. Say what they are with --modality.")
    if modality != "methylation":
        return modality, scale or ("log2" if high < _LARGEST_M else "linear")
    if np.isinf(low) or np.isinf(high):
        finite = values[np.isfinite(values)]
        low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
        scale = scale or _methylation_scale(low, high, span)
        if scale != "m":
            raise InputError(f"{span}. Only M-values can be infinite: write NA for a missing value.")
        return modality, scale
    scale = scale or _methylation_scale(low, high, span)
    if scale == "m" and max(-low, high) <= _LARGEST_M:
        return modality, scale
    top = 100 if scale == "percent" else 1
    if scale not in ("beta", "percent") or low < -_BETA_SLACK * top or high > (1 + _BETA_SLACK) * top:
        raise InputError(f"{span}, which do not fit the methylation scale {scale!r}. Check the file and --scale.")
    if top != 1 or low < 0 or high > 1:
        np.clip(np.divide(values, top, out=values), 0, 1, out=values)
    return modality, "beta"


def _methylation_scale(low: float, high: float, span: str) -> str:
    if low >= 0 and high <= 1:
        return "beta"
    if low < -1 and max(-low, high) <= _LARGEST_M:
        return "m"
    raise InputError(
        f"{span}, which fit neither betas (0 to 1) nor M-values (about -10 to 10). Correct the file, or state "
        "the scale with --scale beta, m or percent."
    )
