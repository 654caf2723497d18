"""What is known of each feature: its modality, position, gene, island and masks."""

import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.io.annotation import Annotation as Annotation
from methylmark.io.annotation import annotate, load_annotation


def describe_features(
    data: AnnData, annotation: Annotation | None = None, *, genome: str | None = None
) -> pd.DataFrame:
    """The data's ``var`` with each feature's modality, and the columns of an annotation joined by probe id."""
    features = data.var.copy()
    if schema.MODALITY not in features:
        features[schema.MODALITY] = pd.Series(data.uns.get(schema.MODALITY, "methylation"), features.index, "category")
    if annotation is None:
        return features
    return annotate(features, load_annotation(annotation, genome=genome or data.uns.get(schema.GENOME)))
