"""Linear bijections: rotations, permutations and a general invertible matrix."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.core.randomness import draw_with, random_permutation
from surflow.kernels.reflections import product_of_reflections

from .directions import DIRECTIONS, covariance, random_directions
from .vector import VectorLayer

VOLUME_PRESERVING = "it keeps volumes, so its term is 0"  # the reason that a ledger gives


def _require_directions(kind: str) -> None:
    if kind not in DIRECTIONS:
        raise SurflowError(f"A rotation is one of {', '.join(DIRECTIONS)}, not {kind!r}.")


@register("layers.Rotation")
class Rotation(VectorLayer):
    """The rotation of RBIG, rotation-based iterative Gaussianization: a fixed orthogonal matrix R.

        z = R x
        term = 0

    It maps `Real` to `Real` of the same shape. R is random until `initialize` sets it from the
    data, and is never trained: for that, use `Householder`.

    Args:
        kind: the directions that become R's rows: "pca" for the principal components, "ica" for the
            least normal directions by FastICA, or "random". ICA does best on white data, so put
            `Linear` before it.
        axis: rotate only along this axis: 0 for an image's channels, or -1 for the features of a
            set's items. By default the whole observation is one vector.

    References:
        Laparra et al. (2011), Iterative Gaussianization: from ICA to Random Rotations.
        <https://arxiv.org/abs/1602.00229>

        Hyvärinen (1999), Fast and Robust Fixed-Point Algorithms for Independent Component Analysis.
        <https://doi.org/10.1109/72.761722>
    """

    reason = VOLUME_PRESERVING
    matrix: Tensor

    def __init__(self, kind: str = "pca", axis: int | None = None) -> None:
        super().__init__(axis)
        _require_directions(kind)
        self.kind = kind

    def create_parameters(self, size: int, features: int) -> None:
        no_rows = torch.empty(size, 0)
        self.register_buffer("matrix", random_directions(no_rows, torch.empty(0)))

    def encode_columns(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.matrix @ x, x.new_zeros(())

    def decode_columns(self, z: Tensor, context: Tensor | None) -> Tensor:
        if z.dtype == torch.float64:
            # A matrix that was rounded to float32 is orthogonal only to that many digits.
            return torch.linalg.solve(self.matrix, z)
        return self.matrix.T @ z

    def fit_columns(self, x: Tensor, context: Tensor | None, shares: Tensor) -> None:
        self.matrix = DIRECTIONS[self.kind](x, shares)


@register("layers.Householder")
class Householder(VectorLayer):
    """A Householder flow: a trainable orthogonal matrix, as a product of reflections.

        z = Hₖ ⋯ H₁ x, where Hᵢ = I - 2 vᵢvᵢᵀ / vᵢᵀvᵢ
        term = 0

    It maps `Real` to `Real` of the same shape.

    Args:
        reflections: k. The default and the limit is one for each coordinate, which can give any
            orthonormal directions, up to their signs.
        start: the directions to which `initialize` turns it: "pca", "ica" or "random", as for
            `Rotation`. With k reflections it matches the first k.
        axis: act only along this axis: 0 for an image's channels, or -1 for the features of a set's
            items. By default the whole observation is one vector.

    References:
        Tomczak and Welling (2016), Improving Variational Auto-Encoders using Householder Flow.
        <https://arxiv.org/abs/1611.09630>
    """

    reason = VOLUME_PRESERVING

    def __init__(
        self, reflections: int | None = None, start: str = "pca", axis: int | None = None
    ) -> None:
        super().__init__(axis)
        if reflections is not None:
            require_count("reflections", reflections, 1)
        _require_directions(start)
        self.reflections = reflections
        self.start = start

    def create_parameters(self, size: int, features: int) -> None:
        count = self.reflections or size
        if count > size:
            raise SurflowError(
                f"{size} reflections are all that {size} coordinates can use, not {count}."
            )
        self.vectors = nn.Parameter(draw_with(torch.randn, count, size) / size**0.5)

    def encode_columns(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        return product_of_reflections(self.vectors[None])[0] @ x, x.new_zeros(())

    def decode_columns(self, z: Tensor, context: Tensor | None) -> Tensor:
        return product_of_reflections(self.vectors[None])[0].T @ z

    def fit_columns(self, x: Tensor, context: Tensor | None, shares: Tensor) -> None:
        directions = DIRECTIONS[self.start](x, shares)
        # The reflections of its QR decomposition rebuild an orthogonal matrix, up to signs that do
        # not matter. LAPACK packs their vectors under the diagonal, without their leading ones.
        packed, _ = torch.geqrf(directions.T)
        vectors = packed.tril(-1).fill_diagonal_(1).T
        self.vectors.copy_(vectors[: len(self.vectors)])


@register("layers.Linear")
class Linear(VectorLayer):
    """A trainable affine bijection in LU form. With `axis=0` it is Glow's 1 × 1 convolution.

        z = L U W (x - m(context)) + b(context)
        term = Σ log Uᵢᵢ + Σ log Wᵢᵢ

    It maps `Real` to `Real` of the same shape, and starts as the identity. L is lower triangular
    with a unit diagonal, U is upper triangular with a positive one, and m and b are affine in the
    context. `initialize` sets m by regressing the data on the context, and the triangular W to
    whiten the residuals. Training changes only L, U and b, and so does not depend on the data's
    units.

    Args:
        axis: act only along this axis: 0 for an image's channels, or -1 for the features of a set's
            items. By default the whole observation is one vector.

    Examples:
        >>> from surflow import Flow, densities, spaces
        >>> flow = Flow(spaces.Real(2), [Linear()], densities.Normal())
        >>> x = 100 + torch.randn(1000, 2) @ torch.tensor([[3.0, 2.0], [0.0, 1.0]])
        >>> flow.initialize(x)
        >>> z, _ = flow.encode(x)
        >>> torch.allclose(z.T.cov(), torch.eye(2), atol=0.01)
        True

    References:
        Kingma and Dhariwal (2018), Glow: Generative Flow with Invertible 1x1 Convolutions.
        <https://arxiv.org/abs/1807.03039>
    """

    whitening: Tensor  # W
    centre: Tensor  # m: a column of intercepts, then one of slopes for each feature of the context

    def create_parameters(self, size: int, features: int) -> None:
        self.register_buffer("whitening", torch.eye(size))
        self.register_buffer("centre", torch.zeros(size, 1 + features))
        # L lies under the diagonal and U above it. The diagonal holds the log of U's.
        self.triangles = nn.Parameter(torch.zeros(size, size))
        self.shift = nn.Parameter(torch.zeros(size, 1 + features))  # b, laid out as m is

    def encode_columns(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        lower, upper = _lu_factors(self.triangles)
        shift = _affine_in_context(self.shift, context)
        matrix = lower @ upper @ self.whitening
        residuals = x - _affine_in_context(self.centre, context)
        z = torch.addmm(shift, matrix, residuals)
        return z, self.triangles.trace() + self.whitening.diagonal().log().sum()

    def decode_columns(self, z: Tensor, context: Tensor | None) -> Tensor:
        x = z - _affine_in_context(self.shift, context)
        lower, upper = _lu_factors(self.triangles)
        x = torch.linalg.solve_triangular(lower, x, upper=False)
        x = torch.linalg.solve_triangular(upper, x, upper=True)
        x = torch.linalg.solve_triangular(self.whitening, x, upper=False)
        return x + _affine_in_context(self.centre, context)

    def fit_columns(self, x: Tensor, context: Tensor | None, shares: Tensor) -> None:
        x = x.double()
        shares = shares.double()
        if context is not None:
            context = context.double()
            slopes = _ridge_slopes(x, context, shares)
            self.centre[:, 1:] = slopes
            x = x - slopes @ context
        self.centre[:, 0] = x @ shares
        self.whitening.copy_(_whitening_matrix(x, shares))
        self.triangles.zero_()
        self.shift.zero_()


def affine_maps(layers: Sequence[Linear]) -> tuple[Tensor, Tensor]:
    """For each of these layers, the matrix that takes [x; 1; context] to z, and its term."""
    triangles = torch.stack([layer.triangles for layer in layers])
    whitening = torch.stack([layer.whitening for layer in layers])
    centres = torch.stack([layer.centre for layer in layers])
    shifts = torch.stack([layer.shift for layer in layers])
    lower, upper = _lu_factors(triangles)
    matrices = lower @ upper @ whitening
    log_diagonals = triangles.diagonal(dim1=1, dim2=2) + whitening.diagonal(dim1=1, dim2=2).log()
    return torch.cat([matrices, shifts - matrices @ centres], dim=2), log_diagonals.sum(1)


def _lu_factors(triangles: Tensor) -> tuple[Tensor, Tensor]:
    diagonal = triangles.diagonal(dim1=-2, dim2=-1)
    lower = triangles.tril(-1) + torch.ones_like(diagonal).diag_embed()
    upper = triangles.triu(1) + diagonal.exp().diag_embed()
    return lower, upper


def _affine_in_context(coefficients: Tensor, context: Tensor | None) -> Tensor:
    """Compute intercepts + slopes @ context, from coefficients of (coordinates, 1 + features)."""
    if context is None:
        return coefficients
    return torch.addmm(coefficients[:, :1], coefficients[:, 1:], context)


def _ridge_slopes(x: Tensor, context: Tensor, shares: Tensor) -> Tensor:
    """The slopes, (coordinates, features), of a weighted ridge regression of x on the context."""
    features = len(context)
    joint = covariance(torch.cat([context, x]), shares)
    context_covariance = _load_diagonal(joint[:features, :features], 1e-3)
    cross_covariance = joint[:features, features:]
    return torch.linalg.solve(context_covariance, cross_covariance).T


def _whitening_matrix(x: Tensor, shares: Tensor) -> Tensor:
    """The inverse of the Cholesky factor of x's covariance, which is regularised first."""
    coordinates, rows = x.shape
    # The loading keeps a constant coordinate, or one that others determine, from scoring without
    # limit. It grows quickly as the rows become too few to estimate the covariance.
    loading = min(1, 1e-9 + (coordinates / rows) ** 6)
    root = torch.linalg.cholesky(_load_diagonal(covariance(x, shares), loading))
    identity = torch.eye(coordinates).to(root)
    return torch.linalg.solve_triangular(root, identity, upper=False)


def _load_diagonal(matrix: Tensor, fraction: float) -> Tensor:
    """Raise a covariance matrix's variances by this fraction, and those of constants to 1."""
    variances = matrix.diagonal()
    return matrix + torch.diag(torch.where(variances > 1e-28, fraction * variances, 1))


@register("layers.Permutation")
class Permutation(VectorLayer):
    """A fixed reordering of the coordinates, to put between coupling or autoregressive layers.

        z[i] = x[order[i]]
        term = 0

    It maps `Real` to `Real` of the same shape.

    Args:
        order: "reverse"; "random", which is drawn once, when the flow is built; or the indices
            0 to D - 1 of the D coordinates, each once.
        axis: reorder only along this axis: 0 for an image's channels, or -1 for the features of a
            set's items. By default the whole observation is one vector.
    """

    reason = VOLUME_PRESERVING
    order: Tensor

    def __init__(self, order: str | Sequence[int] = "reverse", axis: int | None = None) -> None:
        super().__init__(axis)
        self.requested_order = order

    def create_parameters(self, size: int, features: int) -> None:
        # The random order is drawn even if it is not wanted. Seeded results depend on that draw.
        named = {"reverse": range(size - 1, -1, -1), "random": random_permutation(size).tolist()}
        if isinstance(self.requested_order, str):
            order = list(named.get(self.requested_order, ()))
        else:
            order = list(self.requested_order)
        if sorted(order) != list(range(size)):
            raise SurflowError(
                f'the order must be "reverse", "random" or 0 to {size - 1} each once.'
            )
        self.register_buffer("order", torch.tensor(order))

    def encode_columns(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        return x.index_select(0, self.order), x.new_zeros(())

    def decode_columns(self, z: Tensor, context: Tensor | None) -> Tensor:
        return z.index_select(0, self.order.argsort())
