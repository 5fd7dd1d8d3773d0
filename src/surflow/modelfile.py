"""The model file: the model's tensors, and the registered names and arguments from which it is built again."""

import math
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .core import seeded
from .errors import SurflowError
from .registry import describe, rebuild
from .tensorfile import read_tensors, write_tensors

FORMAT = 1
FREE_VALUES, VALUES_A_BYTE = 2**24, 16  # what building may handle in all, temporary copies and views included
CALL_VALUES = 100  # charged for any call, so that a long loop ends too


def save(model: nn.Module, path: str | PathLike[str], record: Any = None) -> None:
    """`record` is what else is to be kept: plain data or registered objects."""
    like = next(value for name, value in model.named_buffers() if name.endswith("_like"))
    structure = {"model": describe(model), "double": like.dtype == torch.float64, "record": describe(record)}
    write_tensors(path, "model", FORMAT, structure, model.state_dict())


def load(path: str | PathLike[str]) -> tuple[Any, Any]:
    """The model and its record."""
    structure, tensors = read_tensors(path, "model", FORMAT)
    try:
        # Building draws first values, which must not use up the caller's random numbers.
        with seeded(0), _Budget(FREE_VALUES + VALUES_A_BYTE * Path(path).stat().st_size):
            model, record = rebuild(structure["model"]), rebuild(structure["record"])
        if not hasattr(model, "save"):
            raise SurflowError("it holds no model")
        model.to(torch.float64 if structure["double"] else torch.float32).load_state_dict(tensors)
    except SurflowError as error:
        raise SurflowError(f"Cannot load {path}: {str(error).rstrip('.')}.") from None
    except Exception as error:  # arguments that no release wrote can make a constructor fail in any way
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise SurflowError(f"Cannot load {path}: it was altered, and describes no model ({cause}).") from error
    return model.eval(), record


class _Budget(TorchFunctionMode):
    """Stops a build whose tensors outgrow the file, before the first that would."""

    FACTORIES = frozenset(
        ["zeros", "ones", "empty", "full", "rand", "randn", "randperm", "arange", "linspace", "eye"]
    )

    def __init__(self, values: int) -> None:
        super().__init__()
        self.left = values

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").removeprefix("new_")
        if name in self.FACTORIES or name.startswith("repeat"):
            self._require(_size_asked_for(name, args))
        result = func(*args, **kwargs or {})
        # A view is charged in full, since a copy of it may follow.
        self.left -= CALL_VALUES + (result.numel() if isinstance(result, Tensor) else 0)
        self._require(0)
        return result

    def _require(self, values: float) -> None:
        if values > self.left:
            raise SurflowError("it describes a far larger model than it holds")


def _size_asked_for(name: str, args: Any) -> float:
    if name in ("arange", "linspace"):
        return sum(abs(arg) for arg in args if isinstance(arg, int | float))
    args = args[:-1] if name == "full" else args[:2] if name == "repeat_interleave" else args
    sizes = [n for arg in args for n in (arg if isinstance(arg, tuple | list) else [arg]) if isinstance(n, int)]
    copies = args[0].numel() if name.startswith("repeat") else 1
    return copies * math.prod(sizes) ** (2 if name == "eye" and len(sizes) == 1 else 1)
