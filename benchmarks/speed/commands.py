"""`fetch` from a server on this machine, `panel`, `sample-size` and the demos. The files are simulated."""

import functools
import http.server
import subprocess
import threading

import numpy as np
import polars as pl

from benchmarks.speed.reading import FREAD, SETUP, probe_ids, write_matrix
from benchmarks.speed.references import places
from benchmarks.timing import Job, cli, python, rscript

COHORT = """title = "Simulated"
[[files]]
url = "{}"
[labels]
read_from = "sample"
patterns = {{ tumor = "." }}
"""
FRESH_CACHE = ["bash", "-c", 'rm -rf cache; METHYLMARK_CACHE=cache exec "$@"', "-"]
R_FETCH = (
    "download.file('{}', 'r.tsv.gz', quiet = TRUE); x <- as.matrix(fread(cmd = 'gzip -dc r.tsv.gz'), rownames = 1)"
)


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def fetch_jobs(size, folder):
    shape = (485_577, 100) if size == "large" else (27_578, 40)
    if not (folder / "beta.tsv.gz").exists():
        write_matrix(folder / "beta.tsv", *shape)
        subprocess.run(["gzip", "-1", folder / "beta.tsv"], check=True)
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(_Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/beta.tsv.gz"
        (folder / "cohort.toml").write_text(COHORT.format(url))
        ours = {
            "Python": python("mm.fetch('cohort.toml')", setup=f"{SETUP}, requests; mm.fetch"),
            "CLI": cli("fetch", "cohort.toml", "--out", "cohort.h5ad"),
        }
        yield Job(
            "`fetch`, {:,} x {}, gzipped".format(*shape),
            {way: [*FRESH_CACHE, *command] for way, command in ours.items()},
            {"download.file, fread": rscript(R_FETCH.format(url), setup=FREAD)},
        )
        server.shutdown()


def panel_jobs(size, folder):
    n_probes, n_regions = (865_918, 2000) if size == "large" else (27_578, 10)
    probes = places(np.random.default_rng(4), n_probes).with_columns(probe=pl.Series(probe_ids(n_probes)))
    probes.rename({"start": "pos"}).write_csv(folder / "probes.tsv", separator="\t")
    regions = probes[:: n_probes // n_regions][:n_regions].select(
        "chrom", pl.col("start") - 1, end=pl.col("start") + 999
    )
    regions.write_csv(folder / "regions.bed", separator="\t", include_header=False)
    options = {"bed": "regions.bed", "annotation": "probes.tsv", "genome": "hg38"}
    words = [word for name, value in options.items() for word in (f"--{name}", value)]
    setup, first = "import polars, methylmark as mm; mm.make_panel", probes["probe"][0]
    yield Job(
        f"`panel make`, {n_regions:,} regions among {n_probes:,} probes",
        {
            "Python": python(f"mm.make_panel(**{options}, silent=True).save('panel.json')", setup=setup),
            "CLI": cli("panel", "make", *words, "--silent", "--out", "panel.json"),
        },
    )
    yield Job(
        f"`panel subset`, of {n_regions:,} regions",
        {
            "Python": python(f"mm.load_panel('panel.json').subset(['{first}'])", setup=setup),
            "CLI": cli("panel", "subset", "panel.json", first, "--out", "one.json"),
        },
    )


def jobs(size, folder):
    yield from fetch_jobs(size, folder)
    yield from panel_jobs(size, folder)
    margin, setup = 0.005 if size == "large" else 0.1, "from methylmark import validation_sample_size"
    yield Job(
        f"`sample-size`, a margin of {margin}",
        {
            "Python": python(f"validation_sample_size(auc=0.9, sensitivity=0.9, margin={margin})", setup=setup),
            "CLI": cli("sample-size", "--auc", 0.9, "--sensitivity", 0.9, "--margin", margin),
        },
    )
    for name in ("methylation", "clinical", "ehr", "fragments", "networks") if size == "small" else ():
        yield Job(f"`demo {name}`", {"CLI": cli("demo", name, "--out", f"demo-{name}")})
