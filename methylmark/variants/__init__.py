"""Variants in plasma: single bases and their filters, copy number, and the tissue references behind them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
