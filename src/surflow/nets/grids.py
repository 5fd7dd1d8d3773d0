"""Conditioners in which positions inform each other: an image's pixels, or a set's items.

A user names a `GridDesign`, which is only a description. Each layer or density that takes it builds
a `GridNetwork` of its own from it, once the shapes are known.
"""

import math

import torch
from torch import Tensor, nn

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.core.modules import ModuleList
from surflow.core.randomness import default_generator

from .dense import Conditioner
from .modules import HEAD_WIDTH, Convolution, Gated, MeanPooling, PositionBias, SelfAttention

# Along a sequence the blocks' dilations are 1, 2, 4, 8, and then start again. The cycle's length is
# part of the model file's format: another would change the scores of saved models.
DILATION_CYCLE = 4


class GridDesign:
    """The description of a network. It holds no parameters, so many layers can take the same one.

    Attributes:
        axis: the axis of an observation that holds a position's coordinates. The other axes are
            the `grid` of positions.
        causal: whether a position sees only itself and those before it.
    """

    axis: int
    causal = False

    def __init__(self, width: int, blocks: int, attention: bool) -> None:
        require_count("width", width, 1)
        require_count("blocks", blocks, 0)
        if attention and width % HEAD_WIDTH:
            raise SurflowError(
                f"Attention needs a width that is a multiple of {HEAD_WIDTH}, not {width}."
            )
        self.width = width
        self.blocks = blocks
        self.attention = attention

    def build_input_layer(self, inputs: int, grid: tuple[int, ...]) -> nn.Module:
        """The layer that takes each position from `inputs` channels to `width`."""
        raise NotImplementedError

    def build_mixing_layer(self, block: int, grid: tuple[int, ...]) -> nn.Module:
        """The layer through which positions inform each other in the block with this index."""
        raise NotImplementedError


@register("nets.Convolutions")
class Convolutions(GridDesign):
    """A convolutional network of gated residual blocks, as in Flow++, for images and sequences.

    Observations are (channels, height, width) or (channels, length). After a first convolution,
    each block computes

        h ← h + GLU(linear(ReLU(convolution(ReLU(h)))))

    where GLU(a, b) = a σ(b). A convolution has three taps along each axis. A sequence needs a
    longer reach than an image, so there the blocks' dilations are 1, 2, 4, 8, 1, 2 and so on.

    Args:
        width: the number of hidden channels. With `attention`, it is a multiple of 16.
        blocks: the number of residual blocks.
        attention: follow those by a block of self-attention over all positions.
        positions: learn a bias for each position. Without it, the network treats all places alike.
        causal: in a sequence, let each position see only itself and those before it.

    Examples:
        >>> from surflow import Flow, densities, layers, maps, spaces
        >>> coupling = layers.Coupling(maps.Affine(), hidden=Convolutions(width=8))
        >>> flow = Flow(spaces.Real((2, 4, 4)), [coupling], densities.Normal())
        >>> flow.log_prob(torch.zeros(5, 2, 4, 4)).shape
        torch.Size([5])

    References:
        Ho et al. (2019), Flow++: Improving Flow-Based Generative Models with Variational
        Dequantization and Architecture Design.
        <https://arxiv.org/abs/1902.00275>

        Vaswani et al. (2017), Attention Is All You Need.
        <https://arxiv.org/abs/1706.03762>
    """

    axis = 0

    def __init__(
        self,
        width: int = 32,
        blocks: int = 2,
        attention: bool = False,
        positions: bool = False,
        causal: bool = False,
    ) -> None:
        super().__init__(width, blocks, attention)
        self.positions = positions
        self.causal = causal

    def build_input_layer(self, inputs: int, grid: tuple[int, ...]) -> nn.Module:
        convolution = Convolution(inputs, self.width, grid, dilation=1, causal=self.causal)
        if self.positions:
            return nn.Sequential(convolution, PositionBias(grid, self.width))
        return convolution

    def build_mixing_layer(self, block: int, grid: tuple[int, ...]) -> nn.Module:
        dilation = 2 ** (block % DILATION_CYCLE) if len(grid) == 1 else 1
        return Convolution(self.width, self.width, grid, dilation, self.causal)


@register("nets.Equivariant")
class Equivariant(GridDesign):
    """A permutation-equivariant network, as in Deep Sets, for sets of shape (items, features).

    Items inform each other only through their mean, or through attention. So reordering them
    reorders the outputs in the same way. Each gated residual block mixes the items by

        hᵢ ← A hᵢ + B mean(h) + b

    Args:
        width: the number of hidden features of an item. With `attention`, it is a multiple of 16.
        blocks: the number of residual blocks.
        attention: follow those by a block of self-attention over all items.

    References:
        Zaheer et al. (2017), Deep Sets.
        <https://arxiv.org/abs/1703.06114>

        Vaswani et al. (2017), Attention Is All You Need.
        <https://arxiv.org/abs/1706.03762>
    """

    axis = -1

    def __init__(self, width: int = 64, blocks: int = 2, attention: bool = False) -> None:
        super().__init__(width, blocks, attention)

    def build_input_layer(self, inputs: int, grid: tuple[int, ...]) -> nn.Module:
        return nn.Linear(inputs, self.width)

    def build_mixing_layer(self, block: int, grid: tuple[int, ...]) -> nn.Module:
        return MeanPooling(self.width)


class GridNetwork(Conditioner):
    """What a `GridDesign` describes: an input layer, residual blocks, and a linear output.

    Each position of each observation is one of its rows, with an observation's positions together.

    Args:
        design: the description.
        inputs: how many values it reads at each position.
        start: the parameters that it gives for every input until trained, (coordinates, size).
        grid: the shape of the positions, (height, width) or (length,).
    """

    def __init__(
        self, design: GridDesign, inputs: int, start: Tensor, grid: tuple[int, ...]
    ) -> None:
        super().__init__()
        if len(grid) not in (1, 2):
            raise SurflowError(f"nets.{type(design).__name__} needs a space of two or three axes.")
        self.grid = grid if len(grid) == 2 else (1, *grid)
        self.shape = start.shape
        width = design.width
        with default_generator():  # from which torch.nn draws first weights
            self.first = design.build_input_layer(inputs, grid)
            self.blocks: ModuleList[Gated] = ModuleList()
            for block in range(design.blocks):
                self.blocks.append(Gated(design.build_mixing_layer(block, grid), width))
            if design.attention:
                self.blocks.append(Gated(SelfAttention(width, design.causal), width))
        self.weight = nn.Parameter(torch.zeros(start.numel(), width))
        self.bias = nn.Parameter(start.reshape(-1, 1).clone())

    def forward(self, h: Tensor) -> Tensor:
        # A convolution's output takes its input's memory order, so this small copy spares the wide
        # ones after it.
        h = h.T.to(self.weight.dtype).contiguous()
        rows, inputs = h.shape
        observations = rows // math.prod(self.grid)
        h = self.first(h.view(observations, *self.grid, inputs))
        for block in self.blocks:
            h = h + block(h)
        h = h.relu().flatten(0, 2).T
        return torch.addmm(self.bias, self.weight, h).unflatten(0, self.shape)

    @property
    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.weight, self.bias
