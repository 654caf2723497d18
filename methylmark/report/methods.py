"""The methods paragraph: what was run, with which versions and seed, on which files."""

import functools
import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import pandas as pd

import methylmark
from methylmark.report.blocks import Block, Table
from methylmark.report.page import Section

_LIBRARIES = ("numpy", "pandas", "scipy", "scikit-learn", "numba", "anndata")


def methods_section(provenance: Mapping[str, Any], protocol: str) -> Section:
    """From a provenance's ``method``, ``settings``, ``random_state`` and ``inputs``, as far as it has them."""
    settings = dict(provenance.get("settings") or {})
    seed = provenance.get("random_state", settings.pop("random_state", None))
    libraries = ", ".join(f"{name} {version}" for name, version in versions().items() if name != "methylmark")
    sentences = [
        f"Method: {provenance['method']}." if provenance.get("method") else "",
        protocol,
        f"The analysis used methylmark {methylmark.__version__} ({libraries})",
    ]
    blocks: list[Block] = [" ".join(filter(None, sentences)) + ("." if seed is None else f", with the seed {seed}.")]
    if stated := [f"{name} = {value}" for name, value in settings.items() if value is not None]:
        blocks.append(f"Settings: {', '.join(stated)}.")
    if inputs := provenance.get("inputs"):
        table = pd.DataFrame(inputs).rename(columns={"sha256": "SHA-256"})
        blocks.append(Table(table, "The input files. summary.json lists them all.", 20))
    else:
        blocks.append("The data were given in memory, so there are no input files to checksum.")
    return Section("Methods", blocks)


@functools.cache
def versions() -> dict[str, str]:
    """Those of methylmark, Python and the libraries that shape a result. None of them is imported for it."""
    own = {"methylmark": methylmark.__version__, "Python": platform.python_version()}
    return own | {name: metadata.version(name) for name in _LIBRARIES}
