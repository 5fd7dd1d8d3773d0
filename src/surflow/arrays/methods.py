"""The methods of `fit` for images and sequences: which flow each builds, and how it is trained."""

import math
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from surflow.core.ledger import Ledger
from surflow.flows.flow import Flow
from surflow.flows.train import Validation, train_rows
from surflow.spaces import Space
from surflow.training import Settings

from . import images, sequences
from .baseline import with_baseline

BATCH_VALUES = 2**14  # a batch has about this many values, in 8 to 64 observations
LEARNING_RATE = 4e-3
EPOCHS = 20  # without a time limit, and within the two limits on the steps
MIN_STEPS = 200
MAX_STEPS = 4000
HELD_OUT_VALUES = 2**18  # enough to judge training by

SEQUENCE_METHODS = {
    "argmax": sequences.argmax,
    "diffusion": sequences.diffusion,
    "causal": sequences.causal,
}
IMAGE_METHODS: dict[str, tuple[Callable[..., Flow], images.Design]] = {
    "auto": (images.coupling_flow, images.FLOW_PLUS_PLUS),
    "flow++": (images.coupling_flow, images.FLOW_PLUS_PLUS),
    "realnvp": (images.coupling_flow, images.REAL_NVP),
    "gaussianization": (images.patch_flow, images.REAL_NVP),
}


def build_flow(method: str, space: Space, context: Space | None, dequantization: str) -> Flow:
    """Build a method's untrained flow.

    Args:
        dequantization: "uniform" or "variational" to override the noise of an image method.
    """
    if method in SEQUENCE_METHODS:
        return SEQUENCE_METHODS[method](space, context)
    build, design = IMAGE_METHODS[method]
    if dequantization == "uniform":
        design = replace(design, noise_couplings=0)
    elif dequantization == "variational":
        design = replace(design, noise_couplings=images.FLOW_PLUS_PLUS.noise_couplings)
    return build(space, context, design)


def train_flow(
    flow: Flow,
    x: Tensor,
    context: Tensor | None,
    weights: Tensor,
    held_out: Validation,
    deadline: float,
) -> Ledger:
    """Train until the deadline, or without one for `EPOCHS`, and return the held-out ledger."""
    size = flow.space.size
    batch_size = min(max(BATCH_VALUES // size, 8), 64)
    if held_out is None:
        enough = max(HELD_OUT_VALUES / size, 32)
        held_out = min(0.1, enough / len(x))
    steps = math.inf
    if deadline == math.inf:
        steps = min(max(EPOCHS * len(x) // batch_size, MIN_STEPS), MAX_STEPS)
    settings = Settings(batch_size, LEARNING_RATE, weight_decay=0.0, steps=steps, deadline=deadline)
    ledger, rows = train_rows(flow, x, context, weights, held_out, settings)
    return with_baseline(ledger, rows.x.cpu().numpy())
