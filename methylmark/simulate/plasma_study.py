"""A whole simulated study for the genome and epigenome networks, as the files that a lab would have."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from methylmark.io.atomic import PathLike
from methylmark.io.tables import write_table
from methylmark.simulate.mutated_plasma import CANCER_TYPES, World, make_world, write_sample
from methylmark.simulate.tissue_references import atac_study, tumor_mutations

HEALTHY = "healthy"

_FRACTIONS = {"I": (0.02, 0.1), "II": (0.1, 0.2), "III": (0.2, 0.4), "IV": (0.4, 0.6)}


class PlasmaStudy(NamedTuple):
    """The planted truth, and the files."""

    world: World
    reference: Path
    blacklist: Path
    germline: Path
    samples: Path
    reads: list[Path]
    normals: list[Path]  # more healthy people, for the panel of normals
    mutations: Path
    atac_samples: Path
    atac_counts: Path


def write_plasma_study(
    folder: PathLike, *, n_healthy: int = 60, n_per_type: int = 24, depth: float = 5, random_state: int = 0
) -> PlasmaStudy:
    """Write plasma reads of healthy people and of three cancers from two centres, and the references' inputs."""
    folder, world, rng = Path(folder), make_world(random_state=random_state), np.random.default_rng(random_state)
    diagnoses = [HEALTHY] * n_healthy + [name for name in CANCER_TYPES for _ in range(n_per_type)]
    sheet = pd.DataFrame({"sample": [f"simulated_{i + 1:03}" for i in range(len(diagnoses))], "diagnosis": diagnoses})
    stages = np.where(sheet["diagnosis"] == HEALTHY, "", np.array(list(_FRACTIONS))[sheet.index % len(_FRACTIONS)])
    sheet = sheet.assign(
        stage=stages,
        cohort=rng.permutation(np.resize(["north", "south"], len(sheet))),
        tumor_fraction=[round(rng.uniform(*_FRACTIONS[stage]), 3) if stage else 0.0 for stage in stages],
    )
    reads = [folder / "reads" / f"{name}.bam" for name in sheet["sample"]]
    for path, diagnosis, fraction in zip(reads, diagnoses, sheet["tumor_fraction"], strict=True):
        cancer_type = None if diagnosis == HEALTHY else diagnosis
        own_depth = depth * rng.uniform(0.85, 1.15)
        write_sample(world, path, cancer_type=cancer_type, tumor_fraction=fraction, depth=own_depth, rng=rng)
    normals = [folder / "normals" / f"simulated_normal_{i + 1}.bam" for i in range(8)]
    for path in normals:
        write_sample(world, path, depth=depth, rng=rng)
    tables = {"samples": sheet, "tumor_mutations": tumor_mutations(world, rng=rng)}
    tables["atac_samples"], tables["atac_counts"] = atac_study(world, rng=rng)
    samples, *others = paths = [folder / f"simulated_{name}.tsv" for name in tables]
    for table, path in zip(tables.values(), paths, strict=True):
        write_table(table, path)
    return PlasmaStudy(world, *world.write_tracks(folder), samples, reads, normals, *others)
