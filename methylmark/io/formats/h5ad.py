"""AnnData files: methylmark's own as they are, and other tools' once their scale is settled."""

import numpy as np
from anndata import AnnData

from methylmark import schema
from methylmark.io.feature_ids import are_features
from methylmark.io.h5ad import read_h5ad
from methylmark.io.reading import Reading, Source
from methylmark.schema import InputError


def accepts(source: Source) -> bool:
    return source.suffix == ".h5ad"


def read(source: Source, reading: Reading) -> AnnData:
    data = read_h5ad(source.path)
    described = schema.SCALE in data.uns or schema.SCALE in data.var or data.uns.get(schema.KIND, "array") != "array"
    if described or not data.n_vars:
        builds = schema.builds_in(data.var.columns)
        if reading.genome and builds == [data.uns.get(schema.GENOME)] != [reading.genome] and "folded" in data.var:
            raise InputError(f"{source} was read as {builds[0]}, not {reading.genome}. Import its files again.")
        if reading.scale and (stored := data.uns.get(schema.SCALE, reading.scale)) != reading.scale:
            raise InputError(f"{source} was stored on the scale {stored!r}. Drop --scale, or import its files again.")
        return data
    if data.X is None:
        raise InputError(f"{source} has no matrix X.")
    from methylmark.io.matrices.assembly import from_values

    flipped = reading.orientation == "samples-in-columns" or (not reading.orientation and are_features(data.obs_names))
    data = data.T if flipped else data
    values = np.asarray(data.X.toarray() if hasattr(data.X, "toarray") else data.X, dtype=np.float32)
    layers = {name: layer.T for name, layer in data.layers.items() if name and isinstance(layer, np.ndarray)}
    settled = from_values(values.T, obs=data.obs, var=data.var, reading=reading, where=source, **layers)
    settled.uns = {**data.uns, **settled.uns}
    return settled
