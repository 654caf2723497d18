"""What is missing or undetected in each sample and feature, and whose sex is not that of the sheet."""

import numpy as np
import pandas as pd
from anndata import AnnData

from methylmark import schema
from methylmark.io.detection import DETECTION, MAX_UNDETECTED, detected
from methylmark.preprocess.masks import on_chromosomes
from methylmark.preprocess.scales import model_values
from methylmark.preprocess.sex import predict_sex, stated_sex

MAX_EXTRA_MISSING = 0.2  # over the median sample's share, since a pipeline's mask takes the same probes from all


def measure_quality(data: AnnData, features: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A table of the samples and one of the features, with their ``missing`` and ``undetected`` shares.

    Undetected values count as missing too. A sample has ``failed`` when too many are either; Y does not count.
    """
    values = model_values(data)
    counted = ~on_chromosomes(features, "chrY")
    counted |= not counted.any()
    samples, by_feature = pd.DataFrame(index=data.obs_names), pd.DataFrame(index=features.index.rename("feature"))
    gaps = {"missing": np.isnan(values)} | ({"undetected": ~detected(data)} if DETECTION in data.layers else {})
    for name, absent in gaps.items():
        samples[name] = (np.count_nonzero(absent, axis=1) - absent[:, ~counted].sum(axis=1)) / counted.sum()
        by_feature[name] = np.count_nonzero(absent, axis=0) / data.n_obs
    if schema.METHYLATED in data.layers:
        reads = sum(data.layers[name].sum(axis=1, dtype=float) for name in (schema.METHYLATED, schema.UNMETHYLATED))
        samples["mean_depth"] = reads / data.n_vars
    samples = samples.join(predict_sex(data, features, values)).assign(stated_sex=stated_sex(data.obs))
    both = samples[["predicted_sex", "stated_sex"]]
    samples["sex_mismatch"] = both.notna().all(axis=1) & (both["predicted_sex"] != both["stated_sex"])
    samples["failed"] = (samples["missing"] > samples["missing"].median() + MAX_EXTRA_MISSING) | (
        samples.get("undetected", 0) > MAX_UNDETECTED
    )
    return samples, by_feature
