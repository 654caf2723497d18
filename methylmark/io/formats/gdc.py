"""Files of one sample each: the GDC's SeSAMe betas, gene counts and miRNA counts, and others by their columns."""

import re
from dataclasses import replace

from anndata import AnnData

from methylmark.io.feature_ids import is_feature
from methylmark.io.file_ids import ids_of_files
from methylmark.io.matrices.assembly import read_grid
from methylmark.io.matrices.grid import text_grid
from methylmark.io.reading import Reading, Source
from methylmark.io.stacking import stack
from methylmark.io.tables import find_column
from methylmark.io.text import Layout, split_line
from methylmark.parallel import thread_map
from methylmark.schema import InputError

# The column of ids, the column of values, and their scale.
_COLUMNS = (
    ("Composite Element REF", "Beta_value", None),
    ("gene_id", "unstranded", "counts"),
    ("miRNA_ID", "read_count", "counts"),
)
_SUMMARY_ROWS = r"N_(unmapped|multimapping|noFeature|ambiguous)|__"


def accepts(source: Source) -> bool:
    return _one_sample(source) is not None


def read_together(sources: list[Source], reading: Reading) -> AnnData:
    def read_one(named: tuple[Source, str]) -> AnnData:
        source, sample = named
        found = (_by_columns(source, reading.columns), None) if reading.columns else _one_sample(source)
        layout, scale = found or (source.layout, None)
        settings = replace(reading, scale=reading.scale or scale, orientation="samples-in-columns")
        data = read_grid(text_grid(source, layout), settings, sample=sample)
        return data if scale is None and not data.var_names[-1].startswith("__") else _without_summaries(data)

    ids = ids_of_files([source.path for source in sources], reading.samples)
    return stack(thread_map(read_one, zip(sources, ids, strict=True), reading.n_jobs), sources)


def _without_summaries(data: AnnData) -> AnnData:
    kept = ~data.var_names.str.match(_SUMMARY_ROWS)  # not through a view: making one is not thread-safe
    return AnnData(data.X[:, kept], obs=data.obs, var=data.var[kept].copy(), uns=data.uns)


def _by_columns(source: Source, patterns: tuple[str, str]) -> Layout:
    """The layout in which only the column of ids and that of values count."""
    header = ["symbol"] * len(source.layout.header)
    for pattern, role in zip(patterns, ("ID_REF", "value"), strict=True):
        found = [i for i, name in enumerate(source.layout.header) if re.fullmatch(pattern, name)]
        if len(found) != 1:
            raise InputError(f"{source} has {len(found)} columns that match {pattern!r}, and needs one.")
        header[found[0]] = role
    return replace(source.layout, header=header)


def _one_sample(source: Source) -> tuple[Layout, str | None] | None:
    """The layout with every column but the ids and the values named as annotation, and any scale that it implies."""
    if layout := _without_header(source):
        return layout, None
    header = source.layout.header
    for ids, values, scale in _COLUMNS:
        column = find_column(header[:30], [values])
        if column and find_column(header[:1], [ids]) and header.count(column) == 1:
            return replace(source.layout, header=["value" if name == column else "ID_REF" for name in header]), scale
    return None


def _without_header(source: Source) -> Layout | None:
    """An id and a value in each row, with at most a title that an empty row sets apart."""
    lines = ["", *source.lines[:12]]
    first = next((i for i, line in enumerate(lines) if is_feature(line.lstrip('" '))), 0)
    if not first or re.search(r"\w", lines[first - 1]):
        return None
    for separator in "\t;, ":
        cells = split_line(lines[first][:200], separator)
        if len(cells) > 1 and not any(cells[2:]) and not is_feature(cells[1]):
            commas = separator != "," and any("," in line for line in source.lines[first - 1 :])
            return Layout(separator, commas, ["ID_REF", "value", *cells[2:]], first - 1)
    return None
