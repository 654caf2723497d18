"""Discovery for plasma: only CpGs that are unmethylated in blood and healthy tissues can show a trace of tumour."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import io, schema
from methylmark.evaluate.cohort import Cohort, find_patients
from methylmark.genome import BUILDS
from methylmark.io.atomic import PathLike
from methylmark.preprocess.scales import model_values
from methylmark.schema import InputError, listed
from methylmark.stats.percentiles import column_percentiles

Backgrounds: TypeAlias = AnnData | PathLike | Sequence[AnnData | PathLike]

PERCENTILE = 95


@dataclass(frozen=True)
class Silence:
    """Which features are silent in every background."""

    silent: np.ndarray  # a mask over the features
    betas: pd.DataFrame  # the background samples x the silent features
    notes: list[str]

    def keep(self, data: AnnData, features: pd.DataFrame) -> AnnData:
        """The data's silent features, described by their rows of `features`."""
        kept = data[:, self.silent].copy()
        kept.var = features[self.silent]
        for note in self.notes:
            schema.add_note(kept, note)
        return kept


def find_silent(features: pd.DataFrame, backgrounds: Backgrounds, cohort: Cohort, *, limit: float) -> Silence:
    """The features whose 95th percentile is below `limit` in each background, taken one by one.

    Background samples of the cohort's own patients are left out: they would choose features for their own test.
    """
    if (features[schema.MODALITY] != "methylation").any():
        raise InputError("A background applies to methylation alone. Leave out the other matrices, or --background.")
    loaded = [
        each if isinstance(each, AnnData) else io.read(each, modality="methylation") for each in listed(backgrounds)
    ]
    aligned = [_align(background, features, cohort) for background in loaded]
    highs = np.array([column_percentiles(betas, PERCENTILE) for betas in aligned])
    lacking, silent = np.isnan(highs).any(axis=0), highs.max(axis=0) < limit
    n_samples = sum(map(len, aligned))
    counts = (
        f"Of {len(features):,} probes, the background lacks {lacking.sum():,}, and {(~lacking & ~silent).sum():,} "
        f"have a {PERCENTILE}th percentile of {limit:g} or more in it"
    )
    if not silent.any():
        raise InputError(f"{counts}, which leaves none. Give a background of the same array, or raise its limit.")
    notes = [f"{counts}. Gains among the other {silent.sum():,} were ranked. The background has {n_samples} samples."]
    if own := sum(background.n_obs for background in loaded) - n_samples:
        notes.append(f"{own} background samples were left out, because their patients are in the cohort.")
    betas = pd.DataFrame(np.vstack([each[:, silent] for each in aligned]), columns=features.index[silent])
    return Silence(silent, betas, notes)


def _align(background: AnnData, features: pd.DataFrame, cohort: Cohort) -> np.ndarray:
    """The betas of other people than the cohort's, with a column per feature, found by id or else by position."""
    others = ~(
        background.obs_names.isin(cohort.samples) | pd.Index(find_patients(background.obs)).isin(cohort.patients)
    )
    if not others.any():
        raise InputError("The background holds only this cohort's patients. Give blood or tissues of other people.")
    columns = background.var_names.get_indexer(features.index)
    for build in set(schema.builds_in(background.var.columns)) & set(schema.builds_in(features.columns)) & set(BUILDS):
        keys = [schema.chrom_key(build), schema.position_key(build)]
        sites = background.var[keys].assign(column=np.arange(background.n_vars))
        found = features[keys].merge(sites[sites[keys[1]] >= 0].drop_duplicates(keys), how="left")["column"]
        columns = np.where(columns >= 0, columns, found.fillna(-1).astype(int))
    betas = np.full((others.sum(), len(features)), np.nan, dtype=np.float32)
    betas[:, columns >= 0] = model_values(background, columns[columns >= 0])[others]
    return betas
