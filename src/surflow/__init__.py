"""Chances, filled gaps, flagged faults and new samples, from one fit to real data."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed once, in __init__.pyi. Each is imported on first use, so that the
# command's help does not wait for PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
