"""Scoring new samples with a frozen panel."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from methylmark.io.atomic import PathLike
from methylmark.io.samples import require_unique
from methylmark.panel.frozen import Panel
from methylmark.panel.loading import load_panel
from methylmark.plugins import load_member
from methylmark.schema import InputError
from methylmark.workflows import readers
from methylmark.workflows.readers import ReadOptions


def apply(panel: Panel | PathLike, files: AnnData | PathLike | Iterable[PathLike], **options: Any) -> pd.DataFrame:
    """Score the samples in some files: a row each, with ``sample``, ``score``, ``call`` and ``reason``.

    The `options` are the fields of `ReadOptions`, such as ``genome`` and ``specimen``.
    """
    panel, reading = load_panel(panel), ReadOptions(**options)
    panel.require_fitted()
    if isinstance(files, AnnData):
        return panel.predict(files)
    paths = [Path(path) for path in ([files] if isinstance(files, str | os.PathLike) else files)]
    scores = pd.concat([panel.predict(read_for(panel, path, reading)) for path in paths])
    require_unique(scores.index, what="sample id", where="these files")
    return scores


def read_for(panel: Panel, path: Path, options: ReadOptions) -> AnnData:
    """Read a file with the first of the panel's readers that accepts it."""
    for name in dict.fromkeys(scorer.reader for scorer in panel.scorers):
        reader = load_member(readers.__name__, name, what="reader")
        if reader.accepts(path):
            return reader.read(path, panel, options)
    kinds = " or ".join(dict.fromkeys(scorer.kind for scorer in panel.scorers))
    raise InputError(f"Panel {panel.name!r} scores {kinds} data, which {path} does not hold.")
