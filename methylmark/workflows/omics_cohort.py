"""A labelled omics dataset made ready for fitting, and the freezing of what is fitted on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.evaluate.cohort import Cohort, Labels, define_cohort
from methylmark.models.stepwise import Signature
from methylmark.panel.frozen import Panel
from methylmark.panel.parts import Region, Scorer
from methylmark.panel.provenance import describe_origin, fingerprints
from methylmark.panel.site_lists import describe_markers
from methylmark.preprocess.features import Annotation, describe_features
from methylmark.preprocess.scales import model_values
from methylmark.select.matrix import FeatureMatrix


@dataclass(frozen=True)
class OmicsCohort:
    """The cases and controls of a dataset. The matrix holds only them, in the cohort's order."""

    data: AnnData
    cohort: Cohort
    features: pd.DataFrame
    matrix: FeatureMatrix

    @classmethod
    def prepare(
        cls,
        data: AnnData,
        *,
        label: str,
        case: Labels,
        control: Labels,
        group: str | None = None,
        annotation: Annotation | None = None,
        genome: str | None = None,
    ) -> "OmicsCohort":
        """Pick the samples of a contrast, and describe the features."""
        cohort = define_cohort(data.obs, label=label, case=case, control=control, group=group)
        features = describe_features(data, annotation, genome=genome)
        values = model_values(data)
        if len(cohort) < data.n_obs:
            values = np.take(values.T, cohort.rows, axis=1).T
        modalities = features[schema.MODALITY].astype(str).to_numpy()
        matrix = FeatureMatrix.prepare(values, modalities[0] if (modalities == modalities[0]).all() else modalities)
        return cls(data, replace(cohort, rows=np.arange(len(cohort))), features, matrix)

    def provenance(self, *, method: str, **facts: Any) -> dict[str, Any]:
        """Where a panel fitted here came from, with the fingerprints of the samples and patients that it saw."""
        seen = sorted(set(fingerprints([*self.cohort.samples, *self.cohort.patients])))
        return describe_origin(self.data, method=method, **facts, selected_on=seen)

    def freeze(
        self,
        signature: Signature,
        *,
        name: str,
        provenance: dict[str, Any],
        regions: Sequence[tuple[Region, np.ndarray]] = (),
    ) -> Panel:
        """The panel of a signature, with any regions and their member columns.

        A model that has no steps, such as a user's own classifier, leaves a site list.
        """
        columns = signature.columns
        values = pd.DataFrame(self.matrix.take(columns))
        control, case = (values[self.cohort.y == side].mean().to_numpy() for side in (0, 1))
        region_of = {column: region.name for region, members in regions for column in members}
        markers = describe_markers(
            self.features.iloc[columns],
            direction=np.nan_to_num(np.sign(case - control)).astype(int).tolist(),
            region=[region_of.get(column, "") for column in columns],
            control_mean=_plain(control),
            case_mean=_plain(case),
        )
        scorers = []
        if hasattr(signature.model, "steps_"):
            kind, specimen = self.data.uns.get(schema.KIND, "array"), self.data.uns.get(schema.SPECIMEN, "tissue")
            scorers = [Scorer(kind, "omics", signature.model.steps_, signature.threshold, specimen=specimen)]
        return Panel(
            name=name,
            case=self.cohort.case,
            control=self.cohort.control,
            markers=markers,
            regions=[region for region, _ in regions],
            provenance=provenance,
            scorers=scorers,
        )


def _plain(means: np.ndarray) -> list[float | None]:
    return [None if np.isnan(mean) else round(float(mean), 5) for mean in means]
