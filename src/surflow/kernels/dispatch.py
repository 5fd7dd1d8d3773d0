"""Chooses between a kernel and its reference implementation, and joins the kernel to autograd."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from surflow.core.derivatives import may_have_derivative, may_have_tangent

from .compiling import NoTimeToCompile

Tensors = tuple[Tensor, ...]
Gradients = tuple[Tensor | None, ...]

# A job with fewer values loses less by the references than compiling would take.
SMALL_JOB = 2**14

_REFERENCES_ONLY: ContextVar[bool | None] = ContextVar("references only", default=None)


@contextmanager
def references_only(wanted: bool = True) -> Iterator[None]:
    """Run the reference implementations in place of the kernels, to check or to time them."""
    token = _REFERENCES_ONLY.set(wanted)
    try:
        yield
    finally:
        _REFERENCES_ONLY.reset(token)


def job_of(values: int) -> AbstractContextManager[None]:
    """Choose between kernels and references for all of a job, unless a larger job has chosen.

    The size alone decides, so that a seeded result does not depend on what is compiled already.
    """
    if _REFERENCES_ONLY.get() is not None:
        return nullcontext()
    return references_only(values < SMALL_JOB)


def can_fuse(*tensors: Tensor) -> bool:
    """Whether a kernel may run on these tensors.

    Kernels take float32 on the CPU. PyTorch cannot see into them, so whatever follows its
    operations one by one (compiling, tracing, forward mode) needs the reference implementation.
    """
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or _REFERENCES_ONLY.get():
        return False
    if may_have_tangent(*tensors):
        return False
    return all(tensor.dtype == torch.float32 and tensor.is_cpu for tensor in tensors)


def can_fuse_float64(*tensors: Tensor, beside: Tensor | None = None) -> bool:
    """Whether a kernel that has no gradients may run on these, which must be float64.

    `beside` is a further input, which may also be float32.
    """
    inputs = tensors if beside is None else (*tensors, beside)
    if not can_fuse() or may_have_derivative(*inputs):
        return False
    if beside is not None and beside.dtype not in (torch.float32, torch.float64):
        return False
    return all(tensor.dtype == torch.float64 and tensor.is_cpu for tensor in tensors)


@dataclass(frozen=True)
class Operation:
    """A differentiable function of tensors that has both a reference implementation and kernels.

    Call it with the input tensors by position and any constants by keyword. It returns a tuple.

    Attributes:
        reference: `reference(*inputs, **constants)` computes the results in plain PyTorch.
        forward: `forward(*inputs, for_backward, **constants)` computes them by a kernel. After the
            results it may return more tensors, filled only `for_backward`, for `backward` to reuse.
        backward: `backward(inputs, outputs, grad_results, **constants)` gives the gradient by each
            input. `outputs` is all that `forward` returned.
        results: how many tensors the function returns.
    """

    reference: Callable[..., Tensors]
    forward: Callable[..., Tensors]
    backward: Callable[..., Gradients]
    results: int = 1

    def __call__(self, *inputs: Tensor, **constants: object) -> Tensors:
        if can_fuse(*inputs):
            with suppress(NoTimeToCompile):
                if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
                    return _Fused.apply((self, constants), *inputs)
                outputs = self.forward(*inputs, for_backward=False, **constants)
                return outputs[: self.results]
        return self.reference(*inputs, **constants)


class _Fused(torch.autograd.Function):
    """An operation's kernels as one node of the autograd graph."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Operation, dict[str, object]], *inputs: Tensor) -> Tensors:
        ctx.operation, ctx.constants = call
        outputs = ctx.operation.forward(*inputs, for_backward=True, **ctx.constants)
        ctx.save_for_backward(*inputs, *outputs)
        return outputs[: ctx.operation.results]

    @staticmethod
    def backward(ctx: Any, *grad_results: Tensor) -> Gradients:
        # The first argument of `forward` is not a tensor, and its gradient is None.
        needs_grad = ctx.needs_input_grad[1:]
        saved = ctx.saved_tensors
        inputs = saved[: len(needs_grad)]
        outputs = saved[len(needs_grad) :]

        create_graph = torch.is_grad_enabled()
        # As under `torch.autograd.grad(..., is_grads_batched=True)`.
        batched = any(map(torch._C._functorch.is_legacy_batchedtensor, grad_results))
        if not (create_graph or batched or may_have_tangent(*grad_results)):
            with suppress(NoTimeToCompile):
                return None, *ctx.operation.backward(inputs, outputs, grad_results, **ctx.constants)

        # A gradient that is itself differentiated or batched needs the reference's graph.
        with torch.enable_grad():
            # The views keep an input that depends on another from being counted twice.
            inputs = [x.view_as(x) for x in inputs]
            results = ctx.operation.reference(*inputs, **ctx.constants)
        wanted = [x for x, needed in zip(inputs, needs_grad, strict=True) if needed]
        grads = iter(torch.autograd.grad(results, wanted, grad_results, create_graph=create_graph))
        return None, *(next(grads) if needed else None for needed in needs_grad)
