"""A simulated plasma study: patients with stages, CA19-9 and follow-up, and a BAM file for each."""

from pathlib import Path

import numpy as np
import pandas as pd

from methylmark.io.atomic import PathLike, write_text
from methylmark.parallel import thread_map
from methylmark.simulate.bam import write_bam
from methylmark.simulate.wgs import ToyGenome, draw_fragments, sequence_reads

_TUMOR_FRACTIONS = {"I": 0.03, "II": 0.08, "III": 0.16, "IV": 0.32}  # far above real ones, as the reads are few


def wgs_patients(
    n_cancer: int = 40, n_benign: int = 6, n_healthy: int = 18, *, prefix: str = "sim", random_state: int = 0
) -> pd.DataFrame:
    """A sample sheet, with each true ``tumor_fraction``. The higher it is, the sooner a cancer recurs and kills.

    One patient in ten makes no CA19-9, and pancreatitis (``CP``) raises it too.
    """
    rng, counts = np.random.default_rng(random_state), [n_cancer, n_benign, n_healthy]
    n, stages = sum(counts), np.resize(list(_TUMOR_FRACTIONS)[::-1], n_cancer)
    fraction = np.minimum([_TUMOR_FRACTIONS[stage] for stage in stages] * rng.lognormal(0, 0.3, n_cancer), 0.6)
    recurrence = 800 * np.exp(-5 * fraction) * rng.weibull(2, n_cancer)
    death, last_seen = recurrence + rng.exponential(200, n_cancer), rng.uniform(200, 1300, n_cancer)
    cancers = {"stage": stages, "tumor_fraction": fraction.round(4)}
    cancers |= {"recurrence_days": np.fmin(recurrence, last_seen).round(), "recurred": 1 * (recurrence < last_seen)}
    cancers |= {"survival_days": np.fmin(death, last_seen).round(), "died": 1 * (death < last_seen)}
    antigen = rng.lognormal(np.repeat(np.log([150, 22, 11]), counts), np.repeat([1.3, 0.8, 0.6], counts))
    everyone = {"diagnosis": np.repeat(["PDAC", "CP", "healthy"], counts), "age": rng.normal(62, 9, n).round()}
    everyone |= {"sex": rng.choice(["female", "male"], n), "ca19_9": (antigen * (rng.random(n) > 0.1)).round(1)}
    sheet = pd.DataFrame(everyone).join(pd.DataFrame(cancers)).fillna({"tumor_fraction": 0})
    return sheet.set_axis(pd.Index([f"{prefix}{i + 1:02}" for i in range(n)], name="sample"))


def write_wgs_cohort(
    genome: ToyGenome,
    patients: pd.DataFrame,
    folder: PathLike,
    *,
    n_fragments: int = 40_000,
    random_state: int = 0,
    n_jobs: int | None = -1,
) -> list[Path]:
    """Write each patient's reads, at their ``tumor_fraction``, to a BAM file under their id."""

    def write(number: int) -> Path:
        rng, path = np.random.default_rng([random_state, number]), Path(folder, f"{patients.index[number]}.bam")
        fraction = patients["tumor_fraction"].iloc[number]
        fragments = draw_fragments(genome, round(n_fragments * rng.uniform(0.9, 1.1)), tumor_fraction=fraction, rng=rng)
        write_bam(path, genome.lengths, sequence_reads(genome, fragments, rng=rng), index=False)
        return path

    return thread_map(write, range(len(patients)), n_jobs)


def write_gene_sets(genome: ToyGenome, folder: PathLike) -> Path:
    """Write ``simulated_gene_sets.gmt``: the genes by where they are active."""
    sets = genome.genes.groupby("active_in")["gene"].agg("\t".join)
    text = "".join(f"active_in_{tissue}\tsimulated\t{genes}\n" for tissue, genes in sets.items())
    write_text(text, path := Path(folder, "simulated_gene_sets.gmt"))
    return path
