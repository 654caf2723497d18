"""Matrices and the other files that `methylmark.io.read` takes."""

from pathlib import Path

from anndata import AnnData

from methylmark import io
from methylmark.panel.frozen import Panel
from methylmark.workflows.readers import ReadOptions


def accepts(path: Path) -> bool:
    return path.suffix.lower() not in (".bam", ".cram", ".sam")


def read(path: Path, panel: Panel, options: ReadOptions) -> AnnData:
    modalities = {marker.modality for marker in panel.markers}
    modality = options.modality or (modalities.pop() if len(modalities) == 1 else None)
    return io.read(path, modality=modality, scale=options.scale, specimen=options.specimen, genome=options.genome)
