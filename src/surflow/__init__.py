"""Probability models for real data, with every nat of the score accounted for."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import densities, layers, maps, nets, operators, plots, spaces, splits, testing
    from .approximation import Normalizer, approximate
    from .columns import Column, ColumnInfo
    from .comparison import Comparison, compare
    from .core import Density, Layer
    from .data import example_weather
    from .errors import SurflowError, SurflowWarning
    from .fitting import fit
    from .fitting.inspection import inspect
    from .flow import Flow
    from .information import Estimate, entropy, kl_divergence, mutual_information, total_correlation
    from .learning import train
    from .ledger import Ledger, Term
    from .models import Model, load
    from .quality import Copies, TwoSampleTest, find_copies, two_sample_test
    from .registry import register
    from .report.page import Report
    from .schema.inspection import Schema
    from .training import LearningCurve

__version__ = "0.1.0"
__all__ = [
    "Column",
    "ColumnInfo",
    "Comparison",
    "Copies",
    "Density",
    "Estimate",
    "Flow",
    "Layer",
    "LearningCurve",
    "Ledger",
    "Model",
    "Normalizer",
    "Report",
    "Schema",
    "SurflowError",
    "SurflowWarning",
    "Term",
    "TwoSampleTest",
    "approximate",
    "compare",
    "densities",
    "entropy",
    "example_weather",
    "find_copies",
    "fit",
    "inspect",
    "kl_divergence",
    "layers",
    "load",
    "maps",
    "mutual_information",
    "nets",
    "operators",
    "plots",
    "register",
    "spaces",
    "splits",
    "testing",
    "total_correlation",
    "train",
    "two_sample_test",
]

# Names are imported on first use, so that the command's help does not wait for PyTorch.
_HOMES = {
    "columns": ["Column", "ColumnInfo"],
    "comparison": ["Comparison", "compare"],
    "quality": ["Copies", "TwoSampleTest", "find_copies", "two_sample_test"],
    "core": ["Density", "Layer"],
    "data": ["example_weather"],
    "errors": ["SurflowError", "SurflowWarning"],
    "fitting": ["fit"],
    "flow": ["Flow"],
    "information": ["Estimate", "entropy", "kl_divergence", "mutual_information", "total_correlation"],
    "learning": ["train"],
    "approximation": ["Normalizer", "approximate"],
    "registry": ["register"],
    "report.page": ["Report"],
    "ledger": ["Ledger", "Term"],
    "training": ["LearningCurve"],
    "models": ["Model", "load"],
    "schema.inspection": ["Schema"],
    "fitting.inspection": ["inspect"],
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'surflow' has no attribute {name!r}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    return import_module(f".{name}", __name__)


def __dir__() -> list[str]:
    return __all__
