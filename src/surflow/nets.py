"""The conditioner: the network that gives a scalar map its parameters."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from .core import require_count


class Conditioner(nn.Module):
    """From (inputs, rows) to (coordinates, size, rows). It starts at `start`, whatever the input.

    Rows run along the last axis, as the kernels want them.

    Args:
        ranks: for each input, the first coordinate that may depend on it. By default all may.
    """

    def __init__(
        self, inputs: int, hidden: Sequence[int], coordinates: int, start: Tensor, ranks: Tensor | None = None
    ) -> None:
        super().__init__()
        for width in hidden:
            require_count("A hidden layer's width", width, 1)
        self.shape = coordinates, len(start)
        sizes = [inputs, *hidden, coordinates * len(start)]
        self.weights = nn.ParameterList(torch.randn(b, a) / max(a, 1) ** 0.5 for a, b in pairwise(sizes))
        self.biases = nn.ParameterList(torch.randn(size, 1) / 4 for size in sizes[1:])
        self.weights[-1].data.zero_()
        self.biases[-1].data.copy_(start.repeat(coordinates)[:, None])
        self.masked = ranks is not None
        if ranks is not None:
            lowest = min(int(ranks.min()), coordinates - 1)
            units = [lowest + torch.arange(width) * (coordinates - lowest) // width for width in hidden]
            layers = [ranks, *units, torch.arange(coordinates).repeat_interleave(len(start))]
            for number, (before, after) in enumerate(pairwise(layers)):
                self.register_buffer(f"mask{number}", before <= after[:, None], persistent=False)

    def forward(self, h: Tensor) -> Tensor:
        for number, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            weight = weight * self.get_buffer(f"mask{number}") if self.masked else weight
            h = torch.addmm(bias, weight, h.relu_() if number else h)
        return h.unflatten(0, self.shape)

    def restart(self, parameters: Tensor) -> None:
        """Give these (coordinates, size) parameters for every input."""
        self.weights[-1].data.zero_()
        self.biases[-1].data.copy_(parameters.reshape(-1, 1))
