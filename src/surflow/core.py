"""The two interfaces that everything else implements.

One promise holds throughout: exp(score) is an unbiased estimate of p(x), and "exact" means that it has no
variance. Tensors are (*batch, *space.shape), with any number of batch axes. A context has the same batch axes,
or ones that broadcast to them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .errors import SurflowError
from .spaces import Space

Status = Literal["exact", "bound"]


class Account(NamedTuple):
    """The heading of one row of a ledger."""

    name: str
    status: Status
    reason: str


class Layer(nn.Module):
    """A step from data towards noise, which adds one term to the score."""

    status: Status = "exact"
    reason = "a bijection's log-determinant"

    def build(self, space: Space, context: Space | None) -> Space:
        """Make the parameters for this input, and return the space of the output. `Flow` calls it once."""
        raise NotImplementedError

    def encode(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The output, and the term for each observation."""
        raise NotImplementedError

    def decode(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def initialize(self, x: Tensor, context: Tensor | None = None, weights: Tensor | None = None) -> None:
        """Set the parameters from rows of data, without gradients. Nothing else ever does."""


class Density(nn.Module):
    """A distribution that scores and samples, and names the terms that make up its score."""

    def build(self, space: Space, context: Space | None) -> None:
        """Make the parameters, or refuse a space that is not this density's support."""
        raise NotImplementedError

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def sample(self, n: int | tuple[int, ...], context: Tensor | None = None) -> Tensor:
        """Draws of shape (*n, *context's batch axes, *space.shape)."""
        raise NotImplementedError

    def initialize(self, x: Tensor, context: Tensor | None = None, weights: Tensor | None = None) -> None:
        """Set the parameters from rows of data, without gradients."""

    @property
    def accounts(self) -> list[Account]:
        return [Account(type(self).__name__, "exact", "the base density")]

    def terms(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """The score's parts, one for each account, along a new first axis."""
        return self.log_prob(x, context)[None]

    @property
    def status(self) -> Status:
        return "exact" if all(account.status == "exact" for account in self.accounts) else "bound"


def build_once(part: Layer | Density, space: Space, context: Space | None) -> Any:
    """What the part's `build` returns. A part that is built already can be shared, on the same spaces."""
    if "_built_for" not in vars(part):
        vars(part)["_built_for"] = space, context, part.build(space, context)
    *before, output = vars(part)["_built_for"]
    if before != [space, context]:
        raise SurflowError(f"it already serves {before[0]} with context {before[1]}. Make a new one.")
    return output


def batch_shape(n: int | tuple[int, ...], context: Tensor | None) -> tuple[int, ...]:
    """The batch axes of `n` draws for each context."""
    draws = n if isinstance(n, tuple) else (n,)
    return *draws, *(() if context is None else context.shape[:-1])


def require_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise SurflowError(f"{name} must be a whole number, {least} or more, not {value!r}.")


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Draw from `seed` inside, and leave the caller's random state as it was. None uses that state."""
    if seed is None:
        yield
        return
    require_count("The seed", seed, 0)
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        # Scrambled, or data made after torch.manual_seed(0) would be the very noise that seed=0 draws.
        torch.manual_seed(int(np.random.SeedSequence(int(seed)).generate_state(1)[0]))
        yield
