"""Which of a panel's scorers suits some data. A model of tissue never scores plasma, which it would call healthy."""

from typing import Protocol

from anndata import AnnData

from methylmark import schema
from methylmark.io.sample_facts import from_plasma
from methylmark.panel.forms import parts_of, same_layout, table_form
from methylmark.panel.parts import Marker, Scorer
from methylmark.schema import InputError, find_name

SEQUENCED = ("counts", "reads")

# Reads give counts, and in tissue any assay's betas stand in for another's.
_STAND_INS = {"reads": ["counts"]}
_TISSUE_STAND_INS = {"reads": ["counts", "array"], "counts": ["array"], "qpcr": ["array"], "array": ["counts"]}


class Scoring(Protocol):
    """What the choice needs of a panel."""

    @property
    def name(self) -> str: ...
    @property
    def markers(self) -> list[Marker]: ...
    @property
    def scorers(self) -> list[Scorer]: ...
    def require_fitted(self) -> None: ...


def choose_scorer(panel: Scoring, data: AnnData, *, specimen: str | None = None, method: str | None = None) -> Scorer:
    """The first scorer for the data's kind, specimen and form, or the one named `method`."""
    takes_tables = {scorer.kind for scorer in panel.scorers} == {"table"}
    kind = data.uns.get(schema.KIND, "table" if takes_tables else "array")
    form, expression = parts_of(None if takes_tables else table_form(data, panel.markers))
    if expression:
        _require_same_platform(panel, expression)
    stated = specimen or data.uns.get(schema.SPECIMEN) or _specimen_in_sheet(panel, data)
    specimen = find_name(stated, schema.SPECIMENS, what="specimen") if stated else _implied_specimen(panel, kind, form)
    suitable = suitable_scorers(panel, kind, specimen)
    suitable = [scorer for scorer in suitable if not scorer.calibrated or same_layout(scorer.form, form)]
    if not suitable:
        raise InputError(f"Panel {panel.name!r} has not been calibrated on {form}. Run `methylmark calibrate`.")
    if data.uns.get("qpcr_scaling") == "cohort" and suitable[0].calibrated is False and specimen == "tissue":
        raise InputError(
            f"Panel {panel.name!r} calls by the share of methylation, and cohort scaling sets the highest sample to 1 "
            "even among healthy people. Scale by the standards, or fit a model with `methylmark refit`."
        )
    if method is None:
        return suitable[0]
    by_method = {scorer.method: scorer for scorer in reversed(suitable) if scorer.method}
    return by_method[find_name(method, by_method, what=f"scorer for these {kind} data called")]


def suitable_scorers(panel: Scoring, kind: str, specimen: str | None) -> list[Scorer]:
    """The scorers that take a kind of input from a specimen, best first; or an error that says what the panel takes."""
    panel.require_fitted()
    kinds = [kind, *(_TISSUE_STAND_INS if specimen == "tissue" else _STAND_INS).get(kind, [])]
    of_kind = [scorer for each in kinds for scorer in panel.scorers if scorer.kind == each]
    if suitable := [scorer for scorer in of_kind if specimen is None or scorer.specimen in (None, specimen)]:
        return suitable
    if specimen == "plasma" and _is_tissue_methylation(panel) and kind in _TISSUE_STAND_INS:
        raise InputError(
            f"Panel {panel.name!r} was fitted on tissue, and has no blood or plasma background for {kind} data, so it "
            "cannot score plasma. Run `methylmark calibrate` on control plasma, or `methylmark discover --background` "
            "with blood. If this is tissue, pass --specimen tissue."
        )
    if of_kind:
        raise InputError(f"Panel {panel.name!r} was fitted on {of_kind[0].specimen}, and cannot score {specimen}.")
    taken = ", ".join(dict.fromkeys(scorer.kind for scorer in panel.scorers))
    raise InputError(f"Panel {panel.name!r} scores {' or '.join(taken.rsplit(', ', 1))} data, not {kind} data.")


def _specimen_in_sheet(panel: Scoring, data: AnnData) -> str | None:
    """Plasma, if the sheet says so. It never makes sequencing tissue, which only the user may."""
    if not any(scorer.specimen == "tissue" for scorer in panel.scorers) or not (plasma := from_plasma(data.obs)).any():
        return None
    if not plasma.all() and data.uns.get(schema.KIND) not in SEQUENCED:
        raise InputError(
            f"The sheet says that {schema.some_of(data.obs_names[plasma])} are plasma, and not the others. Score the "
            "two kinds apart, or pass --specimen for all."
        )
    return "plasma"


def _implied_specimen(panel: Scoring, kind: str, form: str | None) -> str | None:
    """Sequencing is plasma. A table is what the training data were, if it is in their form and nothing else is."""
    if form is None:
        return "plasma" if kind in SEQUENCED else None
    trained = [scorer for scorer in panel.scorers if scorer.calibrated is None]
    alike = [scorer for scorer in trained if scorer.kind == kind and parts_of(scorer.form)[0] in (None, form)]
    alike += [scorer for scorer in panel.scorers if alike and scorer.calibrated and same_layout(scorer.form, form)]
    if len({scorer.specimen for scorer in alike}) == 1:
        return alike[0].specimen
    panel.require_fitted()
    unlike = f", and panel {panel.name!r} was trained on {trained[0].form or trained[0].kind}" if trained else ""
    raise InputError(
        f"A table of {form} shows neither its depth nor its specimen{unlike * (not alike)}. "
        "Pass --specimen tissue or --specimen plasma."
    )


def _require_same_platform(panel: Scoring, form: str) -> None:
    if (trained := {parts_of(scorer.form)[1] for scorer in panel.scorers} - {None}) and form not in trained:
        raise InputError(
            f"Panel {panel.name!r} was trained on {trained.pop()}, and these data are {form}. Expression does not "
            "carry over between platforms: fit the panel's markers anew with `methylmark refit`."
        )


def _is_tissue_methylation(panel: Scoring) -> bool:
    is_methylation = any(marker.modality == "methylation" for marker in panel.markers)
    return is_methylation and any(scorer.specimen == "tissue" for scorer in panel.scorers)
