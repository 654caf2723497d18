"""The report's risk calculator: a panel's own recipe and steps, for a script that runs them."""

from typing import Any

import msgspec

from methylmark.panel.frozen import Panel
from methylmark.panel.weights import encode_array
from methylmark.preprocess.clinical.recipe import Feature, Recipe
from methylmark.report.blocks import Widget


def calculator(panel: Panel, name: str) -> Widget:
    """A form with a field for each column and taxon that the panel needs. `name` is unique on the page."""
    (scorer,) = panel.scorers
    recipe = msgspec.convert(scorer.settings, Recipe)
    fields: dict[str, dict[str, Any]] = {}
    features = []
    for feature in recipe.features:
        keys = [f"{'taxon' if feature.is_microbial else 'column'}:{source}" for source in feature.sources]
        keys = [f"clr:{feature.name}"] if _is_clr(feature, recipe) else keys
        for key, source in zip(keys, feature.sources, strict=True):
            unit = "CLR" if _is_clr(feature, recipe) else "% of reads" if feature.is_microbial else feature.unit
            fields.setdefault(key, {"key": key, "name": source, "unit": unit, "levels": feature.levels})
        floors = (100 * recipe.zero,) * 2 if feature.is_microbial else feature.floors
        features.append({"fields": keys, "level": feature.level, "floors": floors})
    model = {
        "features": features,
        "steps": msgspec.to_builtins(scorer.steps, enc_hook=encode_array),
        "threshold": scorer.threshold,
        "min_observed": scorer.min_observed,
        "case": panel.case,
        "control": panel.control,
    }
    return Widget("calculator.html", {"name": name, "fields": list(fields.values()), "model": model})


def _is_clr(feature: Feature, recipe: Recipe) -> bool:
    return feature.kind == "taxon" and recipe.transform == "clr"
