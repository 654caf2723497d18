"""What is known of each feature: its modality, position, gene and island."""

import os
from typing import TypeAlias

import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.io.annotation import read_annotation
from methylmark.io.atomic import PathLike
from methylmark.schema import InputError

Annotation: TypeAlias = PathLike | pd.DataFrame


def describe_features(
    data: AnnData, annotation: Annotation | None = None, *, genome: str | None = None
) -> pd.DataFrame:
    """The data's ``var`` with each feature's modality, and the columns of an annotation joined by probe id."""
    features = data.var.copy()
    if schema.MODALITY not in features:
        features[schema.MODALITY] = pd.Series(data.uns.get(schema.MODALITY, "methylation"), features.index, "category")
    if annotation is None:
        return features
    if isinstance(annotation, str | os.PathLike):
        annotation = read_annotation(annotation, genome=genome or data.uns.get(schema.GENOME))
    builds = schema.builds_in(annotation.columns)
    if not builds:
        raise InputError("The annotation has no positions. Read it with methylmark.io.read_annotation.")
    rows = annotation.index.get_indexer(features.index)
    if (rows < 0).all():
        raise InputError(
            f"The annotation has none of the data's features ({schema.some_of(features.index[:3])}). "
            "Give the annotation of this array."
        )
    for column, absent in _absent_values(builds).items():
        if column in annotation:
            features[column] = pd.Series(annotation[column].to_numpy()[rows], features.index).where(rows >= 0, absent)
    return features


def _absent_values(builds: list[str]) -> dict[str, str | int]:
    absent: dict[str, str | int] = {schema.GENE: "", schema.ISLAND: ""}
    for build in builds:
        absent |= {schema.chrom_key(build): "", schema.position_key(build): -1}
    return absent
