"""What the mixture knows: where its loci are, and what background and tumour look like there."""

from typing import Annotated, Literal

import msgspec
import numpy as np

MAX_LOCI = 2000

# An altered fragment shows the change at this share of its CpGs, on average. Tumour tissue is diluted by stroma, so a
# tissue mean below it is taken as fewer altered fragments, not as fainter ones.
ALTERED_LEVEL = 0.8
ALTERED_CONCENTRATION = 3.0  # of the beta distribution of a fragment's own level: some are patchy

FULL_TUMOR_SD = 0.15  # of the log of a tumour's altered share; about 0.8, it spans the paper's 0.6 to 1

# The grids on which every likelihood is taken: altered shares and tumour fractions, and shifts in background log odds.
SHARES = np.r_[0, np.geomspace(2e-5, 0.3, 68), np.linspace(0.35, 1, 14)]
SHIFTS = np.linspace(-2.4, 3.6, 21)

Rate = Annotated[float, msgspec.Meta(gt=0, lt=1)]
Offset = Annotated[int, msgspec.Meta(ge=-(1 << 28), lt=1 << 28)]
Spread = Annotated[float, msgspec.Meta(ge=0.05, le=3)]


class Locus(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """CpGs close enough to share fragments. Rates count calls in the tumour's direction."""

    origins: dict[str, tuple[str, Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]]]  # by build; offsets start here
    direction: Literal[-1, 1]
    cpgs: list[Offset]  # known forward Cs, by which a file's build is checked
    starts: list[Offset]  # the bins that are scored, in order
    ends: list[Offset]
    background: list[Rate]  # in each bin, the mean rate in people without cancer
    stray: Rate  # the mean share of their fragments that are altered all the same
    tumor: Rate  # the mean rate in tumour DNA

    def __post_init__(self) -> None:
        if not len(self.starts) == len(self.ends) == len(self.background) > 0:
            raise ValueError("a locus needs a start, an end and a background for each of its bins")

    @property
    def mean_background(self) -> float:
        return float(np.average(self.background, weights=np.subtract(self.ends, self.starts)))

    @property
    def altered_share(self) -> float:
        """The share of tumour DNA that is altered here."""
        background = min(self.mean_background, ALTERED_LEVEL - 0.1)
        return max((self.tumor - background) / (ALTERED_LEVEL - background), 0.02)


class PlasmaModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The loci of a panel, and how people and tumours differ about their means."""

    loci: Annotated[list[Locus], msgspec.Meta(min_length=1, max_length=MAX_LOCI)]
    tumor_sd: Spread  # of the log of a tumour's altered share
    # The paper's healthy tissues lie at 0.00-0.06 and never pass 0.1. About a mean of 0.025, this spread puts the 95th
    # percentile at 0.055, and 1 person in 200 above 0.1.
    person_sd: Spread = 0.6  # of the log odds of a person's background
    max_ruled_out: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.2  # a control call rules out this fraction, or less


def fragment_correlation(background: np.ndarray) -> np.ndarray:
    """Between two calls on one background fragment: slight where calls are rare errors, strong in a mixed region."""
    return 0.02 + background * (1 - background)
