"""The methods of `fit`: for each, an architecture and how it is trained."""

from collections.abc import Callable

from ..errors import SurflowError
from ..flow import Flow
from .flows import gaussianization, rbig, spline
from .problem import Problem
from .table import autoregressive

RECIPES: dict[str, Callable[[Problem], Flow]] = {
    "auto": autoregressive,
    "autoregressive": autoregressive,
    "rbig": rbig,
    "gaussianization": gaussianization,
    "spline": spline,
}


def recipe(method: str) -> Callable[[Problem], Flow]:
    if not isinstance(method, str) or method not in RECIPES:
        raise SurflowError(f"There is no method {method!r}. Choose from {', '.join(RECIPES)}.")
    return RECIPES[method]
