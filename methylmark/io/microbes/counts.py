"""What every format's reader returns."""

from typing import Any, NamedTuple

from methylmark.schema import InputError

MAX_TAXA = 500_000
MAX_SAMPLES = 50_000


class Counts(NamedTuple):
    """One file's abundances, in its own unit."""

    samples: list[str]
    ids: list[str]  # of OTUs, or clades
    lineages: list[str]  # as text; the id itself where the file gives none
    values: Any  # samples x ids, dense or sparse
    label: str = ""  # mothur's name for the clustering, such as 0.03


def require_size(n_samples: int, n_taxa: int, where: object) -> None:
    if n_samples > MAX_SAMPLES or n_taxa > MAX_TAXA:
        raise InputError(f"{where} is past the limit of {MAX_SAMPLES:,} samples and {MAX_TAXA:,} taxa.")
    if not n_samples or not n_taxa:
        raise InputError(f"{where} holds no abundances.")
