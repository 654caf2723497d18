"""V-plots on disk: a file of counts for each sample, in a folder beside the ``.h5ad`` file that names them."""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from anndata import AnnData

from methylmark import schema
from methylmark.io.atomic import atomic_path
from methylmark.schema import InputError

VPLOTS = "vplots"  # the ``obs`` column with each sample's file
OPEN_REGIONS = "open_regions"  # in ``uns`` the sites (``chrom``, ``position``, ``tissue``); in ``obs`` their digest

MIN_LENGTH, N_LENGTHS = 100, 100
REACH, N_POSITIONS = 1000, 250
LENGTHS = np.arange(MIN_LENGTH, MIN_LENGTH + N_LENGTHS)
DISTANCES = (np.arange(N_POSITIONS) + 0.5) * (2 * REACH / N_POSITIONS) - REACH  # of each column's middle from the site

_BATCH_VALUES = 1 << 23


def save_vplots(counts: np.ndarray, folder: Path) -> Path:
    """Write one sample's counts: (the sites, random sites) x tissues x lengths x positions.

    The file is named by its content, so a later run can never change what an earlier ``.h5ad`` file points to.
    """
    small = np.ascontiguousarray(counts, dtype=np.min_scalar_type(int(counts.max())))
    path = folder.absolute() / f"{hashlib.sha256(small.data).hexdigest()[:24]}.npy"
    np.save(buffer := io.BytesIO(), small)  # NumPy's own writing does not say that a disk is full
    with atomic_path(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())
    return path


def tissues_of(data: AnnData) -> list[str]:
    """The V-plots' channels, in order."""
    return sorted(set(map(str, data.uns[OPEN_REGIONS]["tissue"])))


@dataclass(frozen=True)
class VPlotStack:
    """Samples x tissues x lengths x positions, each sample min-max scaled. Nothing is read until `load`."""

    paths: tuple[Path, ...]
    n_tissues: int
    random_sites: bool = False
    share: float = 1.0  # of the fragments, to mimic lower depth

    @classmethod
    def of(cls, data: AnnData) -> "VPlotStack":
        """The V-plots of some features. Their folder may have moved along with the ``.h5ad`` file."""
        if VPLOTS not in data.obs or OPEN_REGIONS not in data.uns:
            raise InputError(
                "These features have no V-plots. Make them with `methylmark fragments --open-regions BED`."
            )
        beside = list(dict.fromkeys(Path(source).parent for source in data.uns.get(schema.SOURCES, [])))
        return cls(tuple(_find(Path(str(path)), beside) for path in data.obs[VPLOTS]), len(tissues_of(data)))

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.paths), self.n_tissues, N_LENGTHS, N_POSITIONS

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: np.ndarray) -> "VPlotStack":
        return replace(self, paths=tuple(self.paths[row] for row in rows))

    def load(self) -> np.ndarray:
        """The images, as float32."""
        images = np.empty(self.shape, dtype=np.float32)
        for image, path in zip(images, self.paths, strict=True):
            counts = self._counts(path)
            low, high = int(counts.min()), int(counts.max())
            np.divide(counts - low, np.float32(max(high - low, 1)), out=image)
        return images

    def batches(self) -> Iterator[np.ndarray]:
        """The images, a few samples at a time."""
        size = max(_BATCH_VALUES // int(np.prod(self.shape[1:])), 1)
        return (replace(self, paths=self.paths[at : at + size]).load() for at in range(0, len(self), size))

    def _counts(self, path: Path) -> np.ndarray:
        try:
            counts = np.load(path, mmap_mode="r", allow_pickle=False)[int(self.random_sites)].reshape(self.shape[1:])
        except (ValueError, EOFError, IndexError) as error:
            raise InputError(f"{path} is not a whole file of V-plots. Run `methylmark fragments` again.") from error
        if self.share == 1:
            return np.asarray(counts)
        return np.random.default_rng(list(path.name.encode())).binomial(counts, self.share)


def _find(path: Path, folders: list[Path]) -> Path:
    for place in (path, *(folder / path.parent.name / path.name for folder in folders)):
        if place.is_file():
            return place
    raise InputError(f"The V-plots {path} are missing. Keep the folder {path.parent.name} beside its .h5ad file.")
