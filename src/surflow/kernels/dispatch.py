"""Chooses between a fused kernel and its twin, and joins the kernel to autograd."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numba
import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]
_enabled = True
_this_thread = threading.local()  # Numba's thread count belongs to the calling thread


@contextmanager
def twins_only() -> Iterator[None]:
    """Run the plain PyTorch twins in place of the kernels, to check or to time them."""
    global _enabled
    before, _enabled = _enabled, False
    try:
        yield
    finally:
        _enabled = before


def can_fuse(*tensors: Tensor) -> bool:
    if torch.compiler.is_compiling() or not _enabled or torch._C._are_functorch_transforms_active():
        return False
    return all(t.dtype == torch.float32 and t.is_cpu for t in tensors)


def launch(kernel: Callable[..., None], *arguments: Any) -> None:
    """Run a kernel on as many threads as PyTorch uses, outside autograd. Outputs must be contiguous already."""
    threads = torch.get_num_threads()
    if getattr(_this_thread, "threads", None) != threads:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(threads)  # starting Numba's pool resets the count that OpenMP shares
        _this_thread.threads = threads
    kernel(*(a.contiguous().numpy() if isinstance(a, Tensor) else a for a in arguments))


@dataclass(frozen=True)
class Operation:
    """A differentiable function of tensors, written twice. Keyword arguments are constants."""

    twin: Callable[..., Tensors]
    value: Callable[..., Tensors]  # if told to `keep`, the results are followed by what the gradient reuses
    gradient: Callable[..., tuple[Tensor | None, ...]]  # of the inputs, the outputs and their gradients
    results: int = 1

    def __call__(self, *inputs: Tensor, **constants: Any) -> Tensors:
        if not can_fuse(*inputs):
            return self.twin(*inputs, **constants)
        if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
            return _Fused.apply((self, constants), *inputs)
        return self.value(*inputs, keep=False, **constants)[: self.results]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Operation, dict[str, Any]], *inputs: Tensor) -> Tensors:
        ctx.operation, ctx.constants = call
        outputs = ctx.operation.value(*inputs, keep=True, **ctx.constants)
        ctx.save_for_backward(*inputs, *outputs)
        return outputs[: ctx.operation.results]

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        inputs, outputs = saved[: len(needed)], saved[len(needed) :]
        if not torch.is_grad_enabled():
            return None, *ctx.operation.gradient(inputs, outputs, upstream, **ctx.constants)
        # A gradient that will itself be differentiated needs the twin's graph. The views keep one input
        # that depends on another from being counted twice.
        inputs = [x.view_as(x) for x in inputs]
        wanted = [x for x, need in zip(inputs, needed, strict=True) if need]
        again = ctx.operation.twin(*inputs, **ctx.constants)
        found = iter(torch.autograd.grad(again, wanted, upstream, create_graph=True))
        return None, *(next(found) if need else None for need in needed)
