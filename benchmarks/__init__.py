"""The scripts behind the manual's figures: `speed` times each job beside its peers, and `accuracy` checks results."""

from pathlib import Path

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
