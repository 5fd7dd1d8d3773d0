"""What a model of maps remembers of its training grid, and how other data is matched to that."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import dask.array as da
import numpy as np
import xarray as xr

from surflow.common.alignment import TURN, is_longitude, locate, shortest_arc
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.common.types import Field
from surflow.fields.arrangement import FieldT
from surflow.fields.domain import read_mask
from surflow.fields.grid import Grid
from surflow.fields.variable import Variable

from .clock import Clock
from .stack import Location, Setting, Stack
from .tiles import VARIABLE

SPACING = 0.05  # another region's spacing may differ from training's by this share


@register("fields.Layout")
@dataclass(frozen=True)
class Layout:
    """The grid, the time and the domain.

    Attributes:
        grid: its event dimensions are those of a map.
        clock: the time, if the model has one.
        layers: the coordinates, such as levels, along which maps have their own domain and
            climatology. Along any other dimension, maps are alike.
        domains: (layers, modelled variables, height, width), true where there can be values.
        is_sure: whether the cells outside those are land, and not only holes in all the maps.
    """

    grid: Grid
    clock: Clock | None
    layers: tuple[Variable, ...]
    domains: np.ndarray
    is_sure: bool

    @property
    def free(self) -> dict[str, int]:
        """For `Grid`: a map may have any size."""
        return dict.fromkeys(self.grid.dims, 1)

    @property
    def domain_dims(self) -> tuple[str, ...]:
        """The dimensions along which the domain varies: the layers', and then a map's."""
        return (*(layer.name for layer in self.layers), *self.grid.dims)

    def select(self, data: Field) -> list[xr.DataArray]:
        """The variables, in training's order along the map and in the order of time."""
        arrays = self.grid.select(data, window=self.free)
        if not arrays[0].size:
            raise SurflowError("The data holds no maps.")
        dim = self.time_dim(arrays[0])
        if dim is None:
            return arrays
        order = self._read_times(arrays[0])[0]
        in_order = {dim: order} if (np.diff(order) != 1).any() else {}
        return [array.isel(in_order).transpose(..., dim, *self.grid.dims) for array in arrays]

    def restore(self, result: FieldT, data: Field) -> FieldT:
        """Put a result for the arrays from `select` back into the user's order."""
        first = self.grid.select(data, window=self.free)[0]
        dim = self.time_dim(first)
        if dim is not None:
            order = self._read_times(first)[0]
            result = result.isel({dim: order.argsort()}) if (np.diff(order) != 1).any() else result
        result = self.grid.arrangement(data).restore(result)
        own = data if isinstance(data, xr.DataArray) else data.get(first.name, first)
        return result.transpose(
            ..., *(own.dims if set(own.dims) == set(first.dims) else first.dims)
        )

    def stack(self, arrays: Sequence[xr.DataArray], domain: xr.DataArray | None = None) -> Stack:
        """Join the arrays from `select`.

        Args:
            domain: takes the place of training's. Without it, another region has no land.
        """
        like = arrays[0]
        has_time = self.time_dim(like) is not None
        library = da if any(array.chunks is not None for array in arrays) else np
        x = library.stack([array.data for array in arrays], VARIABLE).astype(float, copy=False)
        if not has_time:
            x = x[..., None, :, :, :]
        others = dict(zip(like.dims, x.shape[:-4], strict=False))

        location = self.locate(like)
        layers = self._layers(like, others) if location else np.zeros(x.shape[:-4], int)
        domains = np.ones((1, 1, *like.shape[-2:]), bool)
        if location:
            domains = self.domains[..., location.rows[:, None], location.columns]
        if domain is not None:
            domains, layers = _spread(domain, like, others, layers if location else None, domains)
        modelled = np.broadcast_to(domains, (len(domains), len(self.grid.variables), *x.shape[-2:]))
        given = np.ones((len(domains), len(self.grid.given), *x.shape[-2:]), bool)

        _, follows, harmonics = self._read_times(like, needed=location is not None)
        setting = Setting(
            domains=np.concatenate([modelled, given], 1),
            layers=layers,
            follows=follows,
            harmonics=np.broadcast_to(harmonics, (*layers.shape, *harmonics.shape)),
            location=location,
            wraps=wraps_around(like, self.grid.dims[-1]),
        )
        return Stack(x, setting, like, has_time)

    def read_mask(self, mask: object, data: Field, like: xr.DataArray) -> xr.DataArray:
        """The user's mask for an array from `select`. It may differ only between layers."""
        return read_mask(mask, data, like, self.grid.dims, set(like.dims) - set(self.domain_dims))

    def time_dim(self, array: xr.DataArray) -> Hashable | None:
        """The dimension along which the time runs, unless the array has one time or none."""
        if self.clock is None or self.clock.name not in (*array.coords, *array.dims):
            return None
        dims = array[self.clock.name].dims
        if len(dims) > 1 or set(dims) & set(self.grid.dims):
            raise SurflowError(
                f"Each map needs one time, and {self.clock.name!r} lies along {dims}."
            )
        return dims[0] if dims else None

    def locate(self, array: xr.DataArray) -> Location | None:
        """Where the maps lie within the training grid, or None if they are of another region."""
        grid = self.grid
        if grid.is_training_grid(array):
            return Location(*map(np.arange, grid.shape))
        found = []
        for dim, size in zip(grid.dims, grid.shape, strict=True):
            along = [coord.to_array() for coord in grid.coords if coord.dims == (dim,)]
            shared = [coord for coord in along if coord.name in array.coords]
            for coord in shared:
                _require_same_spacing(coord, array[coord.name])
            positions = locate(array[shared[0].name], shared[0]) if shared else None
            if positions is not None and (np.diff(positions) % size == 1).all():
                found.append(positions)
        return Location(*found) if len(found) == 2 else None

    def _read_times(
        self, array: xr.DataArray, needed: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        clock = self.clock
        if clock is not None and clock.name in (*array.coords, *array.dims):
            return clock.read(array[clock.name])
        if clock is not None and clock.harmonics and needed:
            raise SurflowError(
                f"The model has seasons, so the data needs its coordinate {clock.name!r}."
            )
        return np.zeros(1, int), np.zeros(1, bool), np.zeros((1, clock.harmonics if clock else 0))

    def _layers(self, array: xr.DataArray, others: Mapping[Hashable, int]) -> np.ndarray:
        """The position among training's layers of each map, along the `others` dimensions."""
        layers = xr.Variable((), 0)
        for layer in self.layers:
            trained = layer.to_array()
            if layer.name not in (*array.coords, *array.dims):
                raise SurflowError(
                    f"The model differs along {layer.name!r}, so the data needs that coordinate."
                )
            own = array[layer.name]
            positions = locate(xr.DataArray(own.to_numpy().ravel()), trained)
            if positions is None:
                raise SurflowError(
                    f"The coordinate {layer.name!r} has other values than in training, where it "
                    f"ran from {trained.values[0]} to {trained.values[-1]}."
                )
            layers = layers * trained.size + xr.Variable(own.dims, positions.reshape(own.shape))
        return layers.set_dims(others).to_numpy()


def _spread(
    domain: xr.DataArray,
    like: xr.DataArray,
    others: Mapping[Hashable, int],
    layers: np.ndarray | None,
    trained: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """A mask as domains, and each map's layer. On the training grid those keep their numbers."""
    sizes = {dim: size for dim, size in others.items() if dim in domain.dims}
    map_sizes = {dim: like.sizes[dim] for dim in like.dims[-2:]}
    domains = domain.variable.set_dims(sizes | map_sizes).to_numpy()
    domains = domains.reshape(-1, 1, *map_sizes.values())
    own = xr.Variable(list(sizes), np.arange(len(domains)).reshape(list(sizes.values())))
    own_layers = own.set_dims(others).to_numpy()
    if layers is None:
        return domains, own_layers
    source = np.zeros(len(trained), int)
    source[layers] = own_layers
    return domains[source], layers


def wraps_around(array: xr.DataArray, dim: str) -> bool:
    """Whether the longitudes along this dimension go round the globe in equal steps."""
    for coord in array.coords.values():
        if dim in coord.dims and is_longitude(coord) and array.sizes[dim] > 2:
            values = coord.variable.transpose(..., dim).to_numpy().astype(float)
            steps = np.abs(shortest_arc(np.roll(values, -1, -1) - values))
            steps = np.median(steps.reshape(-1, array.sizes[dim]), 0)
            return bool(np.allclose(steps, TURN / len(steps), rtol=0.3))
    return False


def _require_same_spacing(trained: xr.DataArray, own: xr.DataArray) -> None:
    if trained.dtype.kind not in "iuf" or min(trained.size, own.size) < 2:
        return
    ours, theirs = (np.abs(np.diff(one.to_numpy().astype(float))) for one in (trained, own))
    # A grid may be stretched, so any spacing that it has somewhere will do.
    if not (np.abs(np.median(theirs) - ours) <= SPACING * ours).any():
        raise SurflowError(
            f"The grid differs from training: {trained.name!r} has a spacing of "
            f"{np.median(theirs):.6g}, and had {np.median(ours):.6g}. How neighbours are related "
            "depends on that, so interpolate the data or fit it anew."
        )
