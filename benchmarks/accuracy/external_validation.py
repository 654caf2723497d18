"""A panel from TCGA liver tumours, frozen and then tested on another study."""

from pathlib import Path

import methylmark as mm

DATA = Path(__file__).resolve().parents[3] / "shared" / "data" / "methylation"


def main():
    tcga, outside = (
        mm.io.read(DATA / name / "beta.tsv.gz", samples=DATA / name / "samples.tsv")
        for name in ("tcga_lihc_chr3", "liver_hcc_cirrhosis")
    )
    shared = tcga.var_names.intersection(outside.var_names)
    found = mm.discover(tcga[:, shared].copy(), label="label", case="tumor", control="normal")
    print(f"{len(shared)} shared probes", found, sep="\n")
    for control in ("Normal", "CirrHCV"):
        print(mm.validate(found.panel, outside, label="label", case="HCCHCV", control=control))


if __name__ == "__main__":
    main()
