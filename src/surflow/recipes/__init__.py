"""The methods of `fit`: for each, an architecture and how it is trained."""

from collections.abc import Callable

from ..errors import SurflowError
from ..flow import Flow
from .arrays import IMAGE_METHODS, SEQUENCE_METHODS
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


METHODS = list(dict.fromkeys([*RECIPES, *IMAGE_METHODS, *SEQUENCE_METHODS]))


def recipe(method: str) -> Callable[[Problem], Flow]:
    """For a table. One that has only labels leaves a flow nothing to do."""
    if not isinstance(method, str) or method not in RECIPES:
        raise SurflowError(f"There is no method {method!r} for a table. Choose from {', '.join(RECIPES)}.")
    return lambda problem: RECIPES["auto" if all(c.labels for c in problem.space.columns) else method](problem)
