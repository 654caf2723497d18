"""From omics files to a small biomarker panel, an honest estimate of its accuracy, and a frozen scorer."""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
