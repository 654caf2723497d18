"""Health records, through the study file that describes their tables."""

from pathlib import Path

from anndata import AnnData

from methylmark.panel.frozen import Panel
from methylmark.workflows.readers import ReadOptions


def accepts(path: Path) -> bool:
    return _study_file(path).suffix.lower() == ".toml" and _study_file(path).exists()


def read(path: Path, panel: Panel, options: ReadOptions) -> AnnData:
    from methylmark.ehr.scoring import patients_as_of

    return patients_as_of(_study_file(path), panel.features, panel.scorer_for("events").settings, options.as_of)


def _study_file(path: Path) -> Path:
    return path / "study.toml" if path.is_dir() else path
