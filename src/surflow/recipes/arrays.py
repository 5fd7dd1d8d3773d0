"""The methods of `fit` for images and sequences, and their training."""

import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ..flow import Flow
from ..learning import train
from ..ledger import Ledger
from ..spaces import Space
from . import images, sequences

BATCH_VALUES, EPOCHS, MAX_STEPS, MIN_STEPS = 2**14, 20, 4000, 200
HELD_OUT_VALUES = 2**18
SEQUENCE_METHODS = {"argmax": sequences.argmax, "diffusion": sequences.diffusion, "causal": sequences.causal}
IMAGE_METHODS: dict[str, tuple[Callable[..., Flow], images.Design]] = {
    "auto": (images.coupling_flow, images.FLOW_PLUS_PLUS),
    "flow++": (images.coupling_flow, images.FLOW_PLUS_PLUS),
    "realnvp": (images.coupling_flow, images.REAL_NVP),
    "gaussianization": (images.patch_flow, images.REAL_NVP),
}


def architecture(method: str, space: Space, context: Space | None, dequantization: str) -> Flow:
    if method in SEQUENCE_METHODS:
        return SEQUENCE_METHODS[method](space, context)
    build, design = IMAGE_METHODS[method]
    noise = {"uniform": 0, "variational": images.FLOW_PLUS_PLUS.noise_couplings}
    return build(space, context, replace(design, noise_couplings=noise.get(dequantization, design.noise_couplings)))


def trained(
    flow: Flow,
    x: Tensor,
    context: Tensor | None,
    weights: Tensor,
    validation: object,
    deadline: float,
    progress: bool | None,
) -> Ledger:
    """Train until the deadline, if there is one. Returns the ledger of the held-out rows."""
    size = flow.space.size
    batch_size = min(max(BATCH_VALUES // size, 8), 64)
    if validation is None:
        validation = min(0.1, max(HELD_OUT_VALUES / size, 32) / len(x))
    steps = min(max(EPOCHS * len(x) // batch_size, MIN_STEPS), MAX_STEPS)
    time_limit = None if deadline == torch.inf else max(deadline - time.monotonic(), 1e-3)
    return train(
        flow,
        x,
        context,
        weights=weights,
        validation=validation,
        steps=None if time_limit else steps,
        time_limit=time_limit,
        batch_size=batch_size,
        learning_rate=4e-3,
        seed=None,
        progress=progress,
    )
