"""A script per claim of accuracy. Run one with ``python -m benchmarks.accuracy.NAME``."""
