"""Where a hospital's layout keeps each table and column, for those that the study file does not name."""

import functools
import re
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from methylmark.ehr.settings import EhrStudy
from methylmark.schema import InputError

_TABLE_SUFFIX = re.compile(r"(\.(csv|tsv|txt))?(\.(gz|zst))?$|\.parquet$")


@functools.cache
def shipped(name: str) -> dict[str, Any]:
    """A TOML file of this package."""
    return tomllib.loads(resources.files(__package__).joinpath(name).read_text(encoding="utf-8"))


def column_names(study: EhrStudy, table: str, role: str) -> list[str]:
    """What the column with some role may be called, in order of preference."""
    presets = shipped("presets.toml")
    usual = presets["plain"].get(role, []) if role == "patient" else []
    return [*usual, *(name for key in (study.preset, "plain") for name in presets[key].get(table, {}).get(role, []))]


def find_files(study: EhrStudy, table: str) -> list[Path]:
    """The files of the study's folder that the preset takes for a table."""
    if study.folder is None:
        return []
    if not study.folder.is_dir():
        raise InputError(f"The study's folder {study.folder} does not exist.")
    folders = [study.folder, *(study.folder.glob("hosp") if study.preset == "mimic-iv" else ())]
    stems = file_names(study, table)
    present = sorted(path for folder in folders for path in folder.iterdir())
    found = [[path for path in present if _TABLE_SUFFIX.sub("", path.name.lower()) == stem] for stem in stems]
    for paths in found:
        if len(paths) > 1:
            raise InputError(f"Both {paths[0]} and {paths[1]} could hold the {table}. Set `file` under [{table}].")
    return [paths[0] for paths in found if paths]


def file_names(study: EhrStudy, table: str) -> list[str]:
    """What the preset calls a table's files, without their suffixes."""
    presets = shipped("presets.toml")
    return presets[study.preset].get(table, {}).get("file") or presets["plain"][table]["file"]


def lab_ids(study: EhrStudy, lab: str) -> list[int]:
    """The preset's own ids for a lab."""
    return shipped("presets.toml")[study.preset].get("tests", {}).get(lab, [])
