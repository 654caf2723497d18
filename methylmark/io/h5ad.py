"""AnnData's own file format."""

from anndata import AnnData

from methylmark.io.atomic import PathLike, atomic_path


def write_h5ad(data: AnnData, path: PathLike) -> None:
    """Write an ``.h5ad`` file atomically."""
    with atomic_path(path) as scratch:
        data.write_h5ad(scratch)
