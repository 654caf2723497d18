"""Each sample's sex, from its X chromosome and from the sample sheet."""

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.io.tables import find_column
from methylmark.preprocess.masks import on_chromosomes

MIN_X_SITES = 20

_UNMETHYLATED = 0.2
_MIN_DEPTH = 5  # in shallower data only covered sites are seen, and they all look alike
_SPELLINGS = {"f": "F", "female": "F", "woman": "F", "m": "M", "male": "M", "man": "M"}


def predict_sex(data: AnnData, features: pd.DataFrame, betas: np.ndarray) -> pd.DataFrame:
    """``x_ratio``, and ``predicted_sex``: ``F``, ``M``, or missing between the two and where X is barely measured.

    On arrays the ratio is the share of unmethylated CpGs on X over that elsewhere: an inactive X is methylated, and
    leaves few. In sequencing it is the depth on X over that elsewhere.
    """
    on_x = on_chromosomes(features, "chrX")
    elsewhere = ~on_chromosomes(features, "chrX", "chrY", "chrM") & (features[schema.MODALITY] == "methylation")
    ratios, counted = np.full(data.n_obs, np.nan), schema.METHYLATED in data.layers
    if min(on_x.sum(), elsewhere.sum()) >= MIN_X_SITES:
        others = np.flatnonzero(elsewhere)
        sides = np.flatnonzero(on_x), others[:: max(len(others) // 20_000, 1)]
        with np.errstate(invalid="ignore", divide="ignore"):
            x, other = (_depth(data, side) if counted else _unmethylated_share(betas[:, side]) for side in sides)
            ratios = np.where(other >= (_MIN_DEPTH if counted else 0.05), x / other, np.nan)
    female, male = (ratios > 0.8, ratios < 0.65) if counted else (ratios < 0.5, ratios > 0.7)
    predicted = pd.Series(np.where(female, "F", "M"), data.obs_names, object).where(female | male)
    return pd.DataFrame({"x_ratio": ratios, "predicted_sex": predicted})


def stated_sex(obs: pd.DataFrame) -> pd.Series:
    """The sheet's ``sex`` or ``gender`` as ``F`` and ``M``. Numeric codes are missing, as labs differ on them."""
    column = find_column(obs.columns, ["sex", "gender"])
    if column is None:
        return pd.Series(np.nan, obs.index, object)
    return obs[column].astype(str).str.strip().str.casefold().map(_SPELLINGS).astype(object)


def _depth(data: AnnData, columns: np.ndarray) -> np.ndarray:
    return (data.layers[schema.METHYLATED][:, columns] + data.layers[schema.UNMETHYLATED][:, columns]).mean(axis=1)


def _unmethylated_share(betas: np.ndarray) -> np.ndarray:
    observed = (~np.isnan(betas)).sum(axis=1)
    return np.where(observed >= MIN_X_SITES // 2, (betas < _UNMETHYLATED).sum(axis=1) / observed, np.nan)
