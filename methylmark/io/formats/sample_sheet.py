"""Sample sheets, which by themselves are samples with no features."""

import numpy as np
from anndata import AnnData

from methylmark import schema
from methylmark.io.feature_ids import are_features
from methylmark.io.matrices.grid import text_grid
from methylmark.io.reading import Reading, Source
from methylmark.io.samples import read_samples
from methylmark.io.sheets import ID_COLUMNS, is_sdrf
from methylmark.io.tables import find_column
from methylmark.io.text import sniff_section


def accepts(source: Source) -> bool:
    """Illumina's layout, an SDRF, or a table with sample ids in which at least a third of the rest is words."""
    if sniff_section(source.path, source.lines, "Data") or is_sdrf(source.layout.header[:500]):
        return True
    header = source.layout.header
    if len(header) > 500 or not find_column(header, [name for name in ID_COLUMNS if name != "id"]):
        return False
    grid = text_grid(source, source.layout)
    words = sum(grid.is_text(i) for i in range(1, len(header)))
    return 3 * words >= len(header) - 1 > 0 and not are_features(header[1:]) and not are_features(grid.cells(0))


def read(source: Source, reading: Reading) -> AnnData:
    obs = read_samples(source.path)
    return AnnData(np.empty((len(obs), 0), np.float32), obs=obs, uns={schema.KIND: "table"})
