"""The result of training the PCP score, with the survival of its held-out risk groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from methylmark import plot
from methylmark.evaluate.characteristics import as_categories
from methylmark.evaluate.cox import concordance, fit_cox
from methylmark.evaluate.survival import kaplan_meier, log_rank
from methylmark.report.blocks import Block, Figure, Table
from methylmark.report.page import Section
from methylmark.schema import InputError
from methylmark.workflows.fragment_scores.follow_up import Endpoint
from methylmark.workflows.fragment_scores.result import StackStudy, tables_if_any

LOW, HIGH = "low PCP", "high PCP"


class Survival(NamedTuple):
    """`groups` has each endpoint's medians and log-rank test, and `cox` its hazard ratios. `notes` says what failed."""

    groups: pd.DataFrame
    cox: pd.DataFrame | None
    notes: list[str]


def analyse_survival(patients: pd.DataFrame, endpoints: Mapping[str, Endpoint], covariates: pd.DataFrame) -> Survival:
    """Compare the patients' ``group`` on each endpoint: alone, and beside the covariates."""
    terms = covariates.apply(lambda c: c if pd.api.types.is_numeric_dtype(c) else as_categories(c))
    terms = pd.concat([(patients["group"] == HIGH).rename(HIGH), terms], axis=1)
    models = [("alone", [name]) for name in terms] + [("together", list(terms))] * (terms.shape[1] > 1)
    rows, fits, notes = {}, [], []
    for name, endpoint in endpoints.items():
        outcome, known = endpoint.take(endpoint.known), patients[endpoint.known]
        tests = {"log_rank_p": log_rank(*outcome, known["group"]).p}
        tests["concordance"] = concordance(*outcome, known["score"] - known["threshold"])
        for group, members in known.groupby("group", observed=True).indices.items():
            rows[name, group] = kaplan_meier(*outcome.take(members)).summary() | tests
        for model, columns in models:
            try:
                fit = fit_cox(*outcome, terms.loc[endpoint.known, columns])
            except InputError as error:
                notes.append(f"There is no Cox model of {name} on {', '.join(columns)}. {error}")
                continue
            facts = {"n": fit.n, "events": fit.events, "converged": fit.converged}
            fits.append(fit.table.reset_index().assign(endpoint=name, model=model, **facts))
    groups = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["endpoint", "group"])
    return Survival(groups, pd.concat(fits).set_index(["endpoint", "model", "term"]) if fits else None, notes)


def risk_groups(samples: pd.Index, scored: Sequence[tuple[np.ndarray, np.ndarray, float]]) -> pd.DataFrame:
    """Each patient's held-out score, threshold and group, from each split's rows, scores and threshold.

    A patient who was never tested on has none.
    """
    tables = [pd.DataFrame({"score": scores, "threshold": threshold}, rows) for rows, scores, threshold in scored]
    table = pd.concat(tables).groupby(level=0).mean().reindex(range(len(samples))).set_axis(samples)
    side = np.where(table["score"].isna(), -1, table["score"] >= table["threshold"])
    return table.assign(group=pd.Categorical.from_codes(side, [LOW, HIGH])).rename_axis("sample")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PcpStudy(StackStudy):
    """`patients` has everyone's held-out score and risk group, those censored before the `horizon` too.

    `auc` is over the patients whose status at the horizon is known. `weighted_auc` lets them stand in for the rest.
    """

    horizon: float
    weighted_auc: float
    patients: pd.DataFrame
    endpoints: dict[str, Endpoint]  # in the order of `patients`
    survival: Survival

    def summary(self) -> dict[str, Any]:
        tables = {"survival": self.survival.groups, "cox": self.survival.cox}
        early = int(self.patients["high_risk"].isna().sum())
        return (
            super().summary()
            | {"horizon": self.horizon, "weighted_auc": self.weighted_auc, "n_censored_early": early}
            | {name: table.reset_index().to_dict("records") for name, table in tables.items() if table is not None}
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"risk_groups.tsv": self.patients, "survival.tsv": self.survival.groups, "cox.tsv": self.survival.cox}
        return super().tables() | {name: table for name, table in tables.items() if table is not None}

    def screening(self) -> list[Block]:
        """None: these patients already have cancer."""
        return []

    def own_sections(self) -> list[Section]:
        early = self.patients["high_risk"].isna().sum()
        blocks: list[Block] = [
            f"Each patient's group comes from models that never saw that patient. {early} patient(s) were censored "
            f"before {self.horizon:g}: they have no label, but are in the curves and Cox models. With the others "
            f"weighted to stand in for them, the AUC is {self.weighted_auc:.3f}. Cross-validated groups are not "
            "independent, so these p-values are approximate: confirm them on a new cohort."
        ]
        for name, endpoint in self.endpoints.items():
            groups = self.patients["group"][endpoint.known]
            draw = partial(plot.survival_curves, *endpoint.take(endpoint.known), groups, xlabel=name)
            blocks.append(Figure(draw, f"Kaplan-Meier curves of {name}, with 95% bands.", (5.2, 4.4)))
        medians = self.survival.groups.filter(like="median").astype(object)
        groups_table = self.survival.groups.assign(**medians.where(medians.notna(), "not reached"))
        ratios = None if self.survival.cox is None else self.survival.cox.drop(columns=["coefficient", "se"])
        caption = "Cox models. A small ph p means that the term's effect changes with time."
        return [Section("Survival", [*blocks, Table(groups_table), *tables_if_any((ratios, caption))])]
