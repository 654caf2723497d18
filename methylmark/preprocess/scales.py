"""The scale on which models see each modality: betas for methylation, log2 for expression."""

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.io.detection import DETECTION, detected
from methylmark.schema import InputError
from methylmark.stats.expression import log_cpm, noise_scale, soft_log2
from methylmark.stats.scales import beta_to_m, m_to_beta

_CONVERTED = ("m", "percent", "linear", "counts")


def model_values(data: AnnData, columns: np.ndarray | None = None) -> np.ndarray:
    """The data, or some columns of it, as a dense array on the models' scale. Betas and log2 values are not copied.

    M-values become betas, intensities a log2 that takes negative values, and counts log-CPM. Array values that fail
    detection become missing. A sample's values depend on no other sample.
    """
    values = _dense(data.X if columns is None else data.X[:, columns])
    chosen = np.arange(data.n_vars) if columns is None else np.arange(data.n_vars)[columns]
    scale = data.uns.get(schema.SCALE)
    if scale == "ct":
        raise InputError("These are Ct values, not methylation. Give the table of targets and CpGs with --assay.")
    if data.uns.get(schema.KIND, "array") != "array":
        return values
    if schema.SCALE in data.var:
        values = _convert_each_modality(data, values, chosen)
    elif scale in _CONVERTED:
        values = _convert(values, scale, values if columns is None else _dense(data.X))
    elif scale is None and ((values < 0) | (values > 1)).any():
        raise InputError(
            "The values are not betas (0 to 1), and the data do not say what they are. Set uns['modality'] and "
            "uns['scale'], or read the file with methylmark.io."
        )
    if DETECTION in data.layers:
        values = np.where(detected(data, slice(None) if columns is None else chosen), values, np.nan)
    return values


def m_values(data: AnnData, columns: np.ndarray | None = None) -> np.ndarray:
    """The M-values of methylation data. Read counts give ``log2((M + 1) / (U + 1))``, missing where there are none."""
    if data.uns.get(schema.MODALITY, "methylation") != "methylation":
        raise InputError(f"M-values are for methylation, and these data are {data.uns[schema.MODALITY]}.")
    betas, chosen = model_values(data, columns), slice(None) if columns is None else columns
    if schema.METHYLATED not in data.layers:
        return beta_to_m(betas)
    methylated, unmethylated = (
        _dense(data.layers[name][:, chosen]) for name in (schema.METHYLATED, schema.UNMETHYLATED)
    )
    return np.where(np.isnan(betas), np.nan, np.log2((methylated + 1) / (unmethylated + 1)))


def _convert_each_modality(data: AnnData, values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    groups = pd.DataFrame(data.var).groupby([schema.MODALITY, schema.SCALE], observed=True).indices
    converting = {key: members for key, members in groups.items() if key[1] in _CONVERTED}
    converted = values.astype(np.float32, order="K") if converting else values
    for (_, scale), members in converting.items():
        mine = np.isin(chosen, members)
        converted[:, mine] = _convert(values[:, mine], scale, _dense(data.X[:, members]))
    return converted


def _convert(values: np.ndarray, scale: str, whole: np.ndarray) -> np.ndarray:
    """`whole` has every feature of the same samples, for their noise and their library sizes."""
    if scale == "m":
        return m_to_beta(values)
    if scale == "percent":
        return values / 100
    if scale == "linear":
        return soft_log2(values, noise_scale(whole))
    return log_cpm(values, np.asarray(np.nansum(whole, axis=1, dtype=np.float64))).astype(np.float32)


def _dense(matrix: np.ndarray) -> np.ndarray:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)
