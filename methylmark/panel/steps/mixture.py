"""Tumour DNA in plasma. Parameters: the ``model`` (a `PlasmaModel`), and the ``method``: counts or reads."""

import functools

import msgspec
import numpy as np
import pandas as pd

from methylmark.io.read_calls import CONVERSION_COLUMNS, conversion_faults
from methylmark.io.unfit import unfit_reasons
from methylmark.panel.plasma.inference import Finding, Mixture
from methylmark.panel.plasma.model import PlasmaModel
from methylmark.panel.plasma.samples import plasma_samples
from methylmark.panel.provenance import CONTENT
from methylmark.panel.steps import Batch, Step

_ESTIMATES = ["tumor_fraction", "fraction_low", "fraction_high"]


def run(step: Step, batch: Batch) -> Batch:
    if batch.data is None:
        raise ValueError("a mixture needs counts or reads")
    obs, method, model = batch.data.obs, step.params["method"], msgspec.json.encode(step.params["model"])
    samples = plasma_samples(batch.data, with_calls=method == "reads")
    given = unfit_reasons(batch.data)
    faults = [first or second for first, second in zip(given, conversion_faults(obs, method), strict=True)]
    findings = [
        Finding(reason=fault) if fault else _mixture(model, sample.genome).examine(sample, method)
        for sample, fault in zip(samples, faults, strict=True)
    ]
    found = pd.DataFrame(findings, columns=Finding._fields)
    details = {name: found[name].to_numpy(float).round(6) for name in _ESTIMATES}
    details |= {"rules_out": details["fraction_high"]}
    details |= {name: found[name].to_numpy() for name in ("reads", "reason", "reason_if_control")}
    details |= {
        "cpgs": np.array([len(sample.keys) for sample in samples], dtype=int),
        "methylated": np.array([sample.methylated.sum() for sample in samples], dtype=int),
        "unmethylated": np.array([(sample.depth - sample.methylated).sum() for sample in samples], dtype=int),
        CONTENT: np.array([sample.digest() for sample in samples], dtype=object),
    }
    details |= {name: obs[name].to_numpy() for name in CONVERSION_COLUMNS if name in obs}
    return batch.with_values(found["score"].to_numpy(float), **details)


@functools.lru_cache(maxsize=4)
def _mixture(model: bytes, genome: str) -> Mixture:
    """A batch is scored file by file, and making a model ready takes longer than scoring with it."""
    return Mixture(msgspec.json.decode(model, type=PlasmaModel), genome)
