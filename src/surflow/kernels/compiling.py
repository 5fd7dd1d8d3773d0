"""Keeps a time limit when the kernels are not compiled yet, by letting references stand in."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from . import compiled
from .threads import launch


class NoTimeToCompile(Exception):
    """A kernel did not run, and the caller is to use its reference implementation."""


@dataclass
class Limit:
    """The last moment at which to compile, by `time.monotonic`, and the kernels that came later."""

    until: float
    refused: set[Callable[..., None]] = field(default_factory=set)


_LIMIT: ContextVar[Limit | None] = ContextVar("limit on compiling", default=None)


@contextmanager
def compiling_until(until: float) -> Iterator[Limit]:
    """From this time on, run only the kernels that are compiled or in the cache."""
    limit = Limit(until)
    token = _LIMIT.set(limit)
    try:
        yield limit
    finally:
        _LIMIT.reset(token)


def launch_in_time(kernel: Callable[..., None], *arguments: object) -> None:
    """`launch`, for a kernel that has a reference to stand in for it.

    Raises:
        NoTimeToCompile: if it would have to be compiled after the time of `compiling_until`.
    """
    limit = _LIMIT.get()
    if limit is None or time.monotonic() < limit.until:
        launch(kernel, *arguments)
        return
    if kernel in limit.refused:  # asking again would search the cache on the disk again
        raise NoTimeToCompile
    try:
        with compiled.simd.raising_in_place_of_compiling(NoTimeToCompile):
            launch(kernel, *arguments)
    except NoTimeToCompile:
        limit.refused.add(kernel)
        raise
