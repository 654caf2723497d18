"""The scale on which models see each modality: betas for methylation, log2 for expression."""

import numpy as np
from anndata import AnnData

from methylmark import schema
from methylmark.schema import InputError
from methylmark.stats.scales import m_to_beta


def model_values(data: AnnData, columns: np.ndarray | None = None) -> np.ndarray:
    """The data, or some columns of it, as a dense array on the models' scale. Betas are not copied."""
    chosen = data.X if columns is None else data.X[:, columns]
    values = chosen.toarray() if hasattr(chosen, "toarray") else np.asarray(chosen)
    scale = data.uns.get(schema.SCALE)
    if scale == "m":
        return m_to_beta(values)
    unstated = scale is None and data.uns.get(schema.KIND, "array") == "array" and schema.SCALE not in data.var
    if unstated and ((values < 0) | (values > 1)).any():
        raise InputError(
            "The values are not betas (0 to 1), and the data do not say what they are. Set uns['modality'] and "
            "uns['scale'], or read the file with methylmark.io."
        )
    return values
