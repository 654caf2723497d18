"""The form of a table. Tables show neither depth nor specimen, so a fit holds for one form alone."""

from typing import Any

import numpy as np
from anndata import AnnData

from methylmark import schema
from methylmark.panel.parts import Marker
from methylmark.preprocess.scales import model_values

TABLE_KINDS = ("array", "qpcr")
READER_SETTINGS = {"normalization": str, "max_detection_p": float, "min_depth": int, "qpcr_scaling": str}

_EXACT_SHARE = 0.2  # an array's betas are never exactly 0 or 1; those of a few reads mostly are
_COLUMNS_SEEN = 2000
_EXPRESSION, _AND = "expression", " and "
_FEW_READS = ", often exactly 0 or 1"


def table_form(data: AnnData, markers: list[Marker]) -> str | None:
    """Such as ``betas by probe`` or ``expression counts``. Data that are not an omics table have none."""
    kind = data.uns.get(schema.KIND, "array")
    probes = [marker.id for marker in markers if marker.modality == "methylation"]
    if kind not in TABLE_KINDS:
        return None
    if not probes:
        return _expression_form(data)
    if kind == "qpcr":
        return "qPCR indices"
    scale = "M-values" if data.uns.get(schema.SCALE) == "m" else "betas"
    by_position = schema.builds_in(data.var.columns) and not data.var_names.isin(probes).any()
    form = f"{scale} by {'position' if by_position or 'folded' in data.var else 'probe'}"
    if len(probes) < len(markers) and (expression := _expression_form(data)):
        return f"{form}{_AND}{expression}"
    return form + _FEW_READS * (scale == "betas" and _often_exact(data))


def parts_of(form: str | None) -> tuple[str | None, str | None]:
    """The form of a table's methylation, and that of its expression."""
    parts = form.split(_AND) if form else []
    methylation, expression = ([p for p in parts if p.startswith(_EXPRESSION) == wanted] for wanted in (False, True))
    return next(iter(methylation), None), next(iter(expression), None)


def same_layout(form: str | None, other: str | None) -> bool:
    """Whether two forms agree in scale and keys. One clean sample's exact zeros do not make it another form."""
    return str(form).removesuffix(_FEW_READS) == str(other).removesuffix(_FEW_READS)


def reader_settings(data: AnnData) -> dict[str, Any]:
    """How these data were read, as far as new samples must be read alike."""
    used = data.uns.get("reading", {})
    return {name: kind(used[name]) for name, kind in READER_SETTINGS.items() if name in used}


def _expression_form(data: AnnData) -> str | None:
    scales = set(data.var[schema.SCALE]) if schema.SCALE in data.var else {data.uns.get(schema.SCALE)}
    if "counts" in scales:
        return f"{_EXPRESSION} counts"
    return f"{_EXPRESSION} levels" if scales & {"log2", "linear"} else None


def _often_exact(data: AnnData) -> bool:
    values = model_values(data, np.arange(0, data.n_vars, max(data.n_vars // _COLUMNS_SEEN, 1)))
    return bool(((values == 0) | (values == 1)).sum() > _EXACT_SHARE * (~np.isnan(values)).sum())
