"""The readers on real data, and their growth with size: ``python -m benchmarks.accuracy.reading [CHECK...]``."""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import methylmark as mm
from benchmarks import SHARED_DATA
from benchmarks.speed import reading as speed
from benchmarks.timing import measure, python

REAL = SHARED_DATA / "methylation"
MANIFEST = REAL / "manifest_450k/hm450_hg19_hg38lift.tsv.gz"
SCALES = {"AmpliconBS_1": "percent", "EnrichmentBS_2": "beta"}


def blueprint_table(assay):
    """An assay's results, and its first column for each sample, under one spelling of the samples."""
    path = REAL / f"blueprint_assay_benchmark/results_main_study_{assay}.txt"
    table = pd.read_csv(path, sep="\t", encoding="latin-1")
    values = table.filter(regex="_meth$")
    return table, values.set_axis(values.columns.str.replace(r"^P(?=\d)|x?_meth$", "", regex=True), axis=1)


def blueprint():
    """Arrays, read by probe, against sequencing, read by position."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.tsv")
        table, values = blueprint_table("Infinium")
        values = values.set_axis(table["identifier"])
        values[values.index.str.startswith("cg") & ~values.index.duplicated()].to_csv(path, sep="\t")
        arrays = mm.io.read(path, annotation=MANIFEST)
        for assay, scale in SCALES.items():
            table, values = blueprint_table(assay)
            keyed = values.assign(chr=table["chrom"], pos=table["probe_pos"]).dropna(subset="pos")
            keyed.drop_duplicates(["chr", "pos"]).set_index(["chr", "pos"]).to_csv(path, sep="\t")
            sequenced = mm.io.read(path, genome="hg19", coordinates="0-based", scale=scale)
            pairs = pd.concat([by_position(data) for data in (arrays, sequenced)], axis=1).dropna()
            sites, samples = (pairs.index.get_level_values(level).nunique() for level in (0, 1))
            gap = (pairs[0] - pairs[1]).abs()
            print(
                f"{assay}: {sites} CpGs, {samples} samples, {len(pairs):,} pairs, r {pairs[0].corr(pairs[1]):.3f}, "
                f"median difference {gap.median():.3f}, within 0.2 {(gap <= 0.2).mean():.0%}"
            )


def by_position(data):
    places = data.var["chrom_hg19"].astype(str) + ":" + data.var["pos_hg19"].astype(str)
    return data.to_df().T.set_axis(places)[(data.var["pos_hg19"] >= 0).to_numpy()].stack()


def mirna():
    """The paper's own miRNA cohort, PDAC against pancreatitis, with default settings."""
    folder = REAL / "gse24279_pancreas_mirna"
    data = mm.io.read(folder / "GSE24279_non-normalized.txt.gz", samples=folder / "samples.tsv")
    for seed in range(5):
        result = mm.discover(data, label="label", case="PDAC", control="CP", random_state=seed)
        print("seed {}: nested AUC {:.3f} ({:.3f} to {:.3f})".format(seed, result.auc, *result.auc_ci))


def sex():
    """Predicted against stated sex. The breast cohort states none."""
    for name in ("tcga_coad_dmtest", "tcga_brca_27k"):
        data = mm.io.read(REAL / name / "beta.tsv.gz", samples=REAL / name / "samples.tsv", annotation=MANIFEST)
        calls = mm.qc(data).samples[["stated_sex", "predicted_sex"]].fillna("?")
        print(name, calls.value_counts().to_dict())


def write_inputs(folder, times):
    """A simulated file for each reader, at `times` its usual size. Yields the reader's name and its call."""
    n_probes, rng = 27_578 * times, np.random.default_rng(0)
    speed.write_matrix(folder / "beta.tsv", n_probes, 40)
    header, body = (folder / "beta.tsv").read_text().split("\n", 1)
    samples, table = header.split("\t")[1:], pl.read_csv(folder / "beta.tsv", separator="\t", null_values="NA")

    def line(first, cells):
        return "\t".join([first, *cells]) + "\n"

    quantities = [f"{name} {kind}" for name in samples[:20] for kind in ("AVG_Beta", "Detection Pval")]
    texts = {
        "GEO series": line("!Sample_geo_accession", samples)
        + f"!series_matrix_table_begin\n{header}\n{body}!series_matrix_table_end\n",
        "GEO supplement": line("ID_REF", quantities) + body,
        "MAGE-TAB": line("Hybridization REF", samples) + line("Reporter REF", ["Beta_value"] * 40) + body,
        "GenomeStudio": "[Sample Methylation Profile]\n" + line("TargetID", quantities) + body,
        "sample sheet": "sample,label\n" + "".join(f"S{i},case\n" for i in range(300 * times)),
        "qPCR": "sample,cg00000001,C-LESS\n100%,26,25\n" + "".join(f"S{i // 3},28,25\n" for i in range(384 * times)),
    }
    yield "text matrix", "read('beta.tsv')"
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text)
        yield name, f"read('{name}.txt')"
    table[:, 1:].transpose(include_header=True, column_names=table["probe"]).write_csv(folder / "rows.csv")
    yield "samples in rows", "read('rows.csv')"
    table.write_parquet(folder / "beta.parquet")
    yield "Parquet", "read('beta.parquet')"
    mm.io.write_h5ad(mm.io.read(folder / "beta.parquet"), folder / "beta.h5ad")
    yield "h5ad", "read('beta.h5ad')"
    (folder / "gdc").mkdir()
    for i in range(20 * times):
        table[:27_578, :2].write_csv(folder / f"gdc/{i}.level3betas.txt", separator="\t", include_header=False)
    yield "GDC", "read('gdc')"
    rows = speed.cytosines("chr1", 100_000 * times, rng)
    rows.write_csv(folder / "s_CpG.bedGraph", separator="\t", include_header=False)
    yield "MethylDackel", "read('s_CpG.bedGraph', genome='hg38')"
    strand = pl.Series(np.tile(["+", "-"], len(rows) // 2))
    report = rows.select("chrom", "end", strand, "m", "u", context=pl.lit("CG"), bases=pl.lit("CGA"))
    report.write_csv(folder / "s.CpG_report.txt", separator="\t", include_header=False)
    yield "CpG report", "read('s.CpG_report.txt', genome='hg38')"
    speed.write_arrays(folder / "idat", n_probes, 4)
    yield "IDAT", "read('idat', annotation='idat/simulated_manifest.csv')"
    yield "manifest", "read_annotation('idat/simulated_manifest.csv')"


def growth():
    """CPU time, and peak memory over that of the imports, at the usual size and at ten times it."""
    costs = {}
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            imports = measure(python("pass", setup=speed.SETUP), folder).peak_mb
            for reader, call in write_inputs(folder, times):
                cost = measure(python(f"mm.io.{call}", setup=speed.SETUP), folder)
                costs.setdefault(reader, []).append((cost.cpu_s, cost.peak_mb - imports))
    for reader, ((time, memory), (more_time, more_memory)) in costs.items():
        print(
            f"{reader}: {time:.2f} to {more_time:.2f} s ({more_time / time:.1f}x), "
            f"{memory:.0f} to {more_memory:.0f} MB ({more_memory / memory:.1f}x)"
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    checks = {check.__name__: check for check in (blueprint, mirna, sex, growth)}
    for chosen in sys.argv[1:] or checks:
        checks[chosen]()
