"""Any supported input, by what its files hold."""

from collections.abc import Sequence
from typing import Any

from anndata import AnnData

from methylmark.io.atomic import PathLike
from methylmark.io.matrix import read_matrix


def read(paths: PathLike | Sequence[PathLike], **options: Any) -> AnnData:
    """Read one dataset. The options are those of `read_matrix`."""
    path = paths[0] if isinstance(paths, Sequence) and not isinstance(paths, str) else paths
    return read_matrix(path, **options)
