"""What a panel is made of."""

from typing import Annotated, Any, Literal

import msgspec

from methylmark.panel.steps import Step
from methylmark.schema import Kind, Specimen

Direction = Literal[-1, 0, 1]  # lower in cases, unknown, higher in cases
Position = Annotated[int, msgspec.Meta(ge=0, lt=1 << 40)]


class Marker(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One feature of a panel."""

    id: str
    direction: Direction = 0
    modality: str = "methylation"
    gene: str = ""
    region: str = ""
    positions: dict[str, tuple[str, Position]] = {}  # by build: the chromosome and the 0-based forward C
    control_mean: float | None = None  # in the training data, on the models' scale
    case_mean: float | None = None


class Region(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A stretch of co-methylated CpGs."""

    name: str
    spans: dict[str, tuple[str, Position, Position]]  # by build: the chromosome, start and end, as in BED
    direction: Direction = 0


class Scorer(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a panel scores one kind of input."""

    kind: Kind
    reader: str  # the module of `methylmark.workflows.readers` that turns files into this kind of data
    steps: list[Step]
    threshold: float | None  # a score at or above it is a case; with None, scores only rank samples
    settings: dict[str, Any] = {}  # for the reader
    specimen: Specimen | None = None  # None takes any
    columns: list[str] | None = None  # the features that the steps take, where they are not the panel's own
    min_observed: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.6  # a sample with a smaller share gets no_call
    method: str = ""  # the name by which users choose among a panel's scorers
    form: str | None = None  # of the table that it was fitted on: see `methylmark.panel.forms`
    calibrated: bool | None = None  # whether a lab's own controls set its threshold; None for a trained model
