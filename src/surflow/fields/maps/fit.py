"""Fitting whole maps: describe the variables, find the domain, hold out, and train."""

import math
import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from surflow.common.errors import SurflowError, SurflowWarning
from surflow.common.types import Field
from surflow.conditionals.spatial.fitting import Record, fit_density
from surflow.conditionals.spatial.maps import NONE, Maps
from surflow.core.randomness import numpy_generator
from surflow.fields import cf
from surflow.fields.describe import describe_fields
from surflow.fields.domain import observed_domain, read_mask, within_domain
from surflow.fields.grid import Grid
from surflow.fields.holdout import FEWEST_TIMES, hold_out_cells, is_time
from surflow.fields.names import as_names, quote_names
from surflow.fields.observations import build_grid
from surflow.fields.thinning import largest_array
from surflow.fields.variable import Variable
from surflow.model.options import Options, Validation
from surflow.schema.columns import ColumnInfo
from surflow.training import within

from .accounts import cells_ledger, describe_model
from .clock import Clock
from .layout import Layout, wraps_around
from .model import MapModel
from .stack import Stack

MAX_VALUES = 2**22  # of a variable. Of more, the fit keeps some runs of times
MAX_CELLS = 2**24  # in one training map
MAX_VARIABLES = 32
FEWEST_CELLS = 50
RUN = 4  # successive maps that are kept together
VALIDATION_CELLS = 2**18
MEMBERS = ("sample", "member", "realization", "number", "ensemble")  # these are never layers


def fit_maps(
    data: Field, options: Options, grid_dims: Iterable[str], time: object, mask: object
) -> MapModel:
    """Do the work of `surflow.fit` with a grid. It documents the arguments."""
    if options.weights is not None or (options.method, options.dequantization) != ("auto", "auto"):
        raise SurflowError("A fit with a grid takes no weights, method or dequantization.")
    dataset = cf.as_dataset(data)
    ignore = as_names(options.ignore)
    if isinstance(mask, str) and mask in dataset.data_vars:
        ignore.append(mask)
    like = largest_array(one for one in cf.quantities(dataset) if one.name not in ignore)
    dims = _grid_dims(like, as_names(grid_dims))
    clock = _find_clock(like, time, dims)

    # Describe what fits in memory, within any mask.
    layers = _layer_coords(
        like, dims, clock, mask if not isinstance(mask, str) else dataset.get(mask)
    )
    kept = [*dims, *(layer.name for layer in layers)]
    some = _thinned(dataset, like, kept).compute()
    if mask is not None:
        inside = read_mask(mask, data, like, dims, set(like.dims) - set(kept))
        some = within_domain(some, inside, as_names(options.given))
    infos = describe_fields(some, options.columns, ignore, options.given, options.missing_values)
    grid = build_grid(data, some, infos, options.given, dims, None)
    if len(grid.variables) + len(grid.given) > MAX_VARIABLES:
        raise SurflowError(f"A fit with a grid takes up to {MAX_VARIABLES} variables. Choose some.")
    layout = _with_domain(grid, clock, layers, data, mask)

    stack = layout.stack(layout.select(some))
    by_name = {info.name: info for info in infos}
    # A gap is passed over, and never scored. So no probability is kept in reserve for one.
    columns = [replace(by_name[one.name], missing=0.5) for one in (*grid.variables, *grid.given)]
    record = _record(layout, stack, columns, options.validation)
    timed = bool((record.maps.before != NONE).any())
    deadline = within(options.deadline, 0.95)  # the rest is for the validation ledger
    density = fit_density(columns, len(grid.variables), timed, record, options.device, deadline)

    maps = record.maps
    for j, variable in enumerate(grid.variables):  # land is not missing
        holes = float(np.isnan(maps.x[:, j][maps.domain[:, j]]).mean())
        by_name[variable.name] = replace(by_name[variable.name], missing=holes)
    model = MapModel(tuple(by_name.values()), layout, density)
    if density.climatology:
        rows, across = map(np.arange, grid.shape)
        maps.normals = density.climatology.at(record.layers, record.harmonics, rows, across)
    wanted = record.held_out & (
        record.held_out.cumsum().reshape(-1, *maps.shape) <= VALIDATION_CELLS
    )
    ledger = cells_ledger(density, maps, wanted)
    if ledger:
        notes = describe_model(density, stack.setting)
        model.validation_ledger = replace(ledger, notes=(*notes, *ledger.notes))
    return model


def _grid_dims(like: xr.DataArray, named: list[str]) -> list[str]:
    """The two dimensions of a map. One that goes round the globe is last."""
    if len(set(named)) != 2 or len(named) != 2 or not set(named) <= set(like.dims):
        raise SurflowError(
            f"grid names the two dimensions of a map, and {quote_names(named)} does not. "
            f"{like.name!r} has {quote_names(like.dims)}."
        )
    cells = math.prod(like.sizes[dim] for dim in named)
    if cells > MAX_CELLS:
        raise SurflowError(
            f"A map has {cells:,} cells, and a fit takes up to {MAX_CELLS:,}. Fit a region: the "
            "model then serves maps of any size."
        )
    return sorted(named, key=lambda dim: wraps_around(like, dim))


def _find_clock(like: xr.DataArray, time: object, dims: Sequence[str]) -> Clock | None:
    if time is None or time is False:
        return None
    names = [name for name in (*like.dims, *like.coords) if name not in dims]
    if time is True:
        time = next((dim for dim in like.dims if dim in names and is_time(like[dim])), "time")
    if time not in names:
        raise SurflowError(
            f"The data has no time {time!r}. Besides its grid, it has "
            f"{quote_names(dict.fromkeys(names))}."
        )
    return Clock.of(like[time])


def _layer_coords(
    like: xr.DataArray, dims: Sequence[str], clock: Clock | None, mask: object
) -> tuple[Variable, ...]:
    """Beside a time, dimensions such as levels each have their own maps. So have a mask's."""
    others = [dim for dim in like.dims if dim not in dims and like.sizes[dim] > 1]
    times = [dim for dim in others if is_time(like[dim])]
    if clock is not None:
        times += like[clock.name].dims
    layers = [dim for dim in others if dim not in times and dim not in MEMBERS]
    if not times:
        layers = [dim for dim in layers if dim in getattr(mask, "dims", ())]
    return tuple(Variable.from_coord(like[dim]) for dim in layers)


def _thinned(dataset: xr.Dataset, like: xr.DataArray, kept: Sequence[Hashable]) -> xr.Dataset:
    """Keep random runs of maps, so that most still have the one before them."""
    size = like.size
    parts = []
    for dim, length in like.sizes.items():
        # Some twenty maps give a climatology, so they may take four times the room.
        fewest = min(6 * RUN, max(2, length * 4 * MAX_VALUES // size))
        count = max(length * MAX_VALUES // size, fewest)
        if dim in kept or count >= length:
            continue
        runs = numpy_generator().permutation(math.ceil(length / RUN))
        chosen = (runs[:, None] * RUN + np.arange(RUN)).ravel()
        dataset = dataset.isel({dim: np.sort(chosen[chosen < length][:count])})
        parts.append(f"{count:,} of the {length:,} along {dim!r}")
        size = size * count // length
    if parts:
        message = f"The data is thinned to fit in memory, to a random {' and '.join(parts)}."
        warnings.warn(message, SurflowWarning, stacklevel=2)
    return dataset


def _with_domain(
    grid: Grid, clock: Clock | None, layers: tuple[Variable, ...], data: Field, mask: object
) -> Layout:
    """The layout, whose domain is the mask or else the cells that any map has."""
    layout = Layout(grid, clock, layers, np.empty(0, bool), is_sure=True)
    arrays = layout.select(data)[: len(grid.variables)]
    sizes = {dim: arrays[0].sizes[dim] for dim in layout.domain_dims}
    if mask is None:
        found = [observed_domain(array, sizes) for array in arrays]
    else:
        found = [(layout.read_mask(mask, data, arrays[0]), True)] * len(arrays)
    domains = [one.variable.set_dims(sizes).to_numpy().reshape(-1, *grid.shape) for one, _ in found]
    return replace(layout, domains=np.stack(domains, 1), is_sure=all(sure for _, sure in found))


def _record(
    layout: Layout, stack: Stack, columns: Sequence[ColumnInfo], validation: Validation
) -> Record:
    """The maps, with those of any validation data, and the cells that are held out."""
    record = _as_record(stack, columns)
    modelled = len(layout.grid.variables)
    present = ~np.isnan(record.maps.x[:, :modelled]).all(1)
    if present.sum() < FEWEST_CELLS:
        raise SurflowError(
            f"The maps have {present.sum()} values in the domain, and a fit needs {FEWEST_CELLS}."
        )
    if isinstance(validation, xr.Dataset | xr.DataArray):
        arrays = layout.select(validation)
        if not layout.grid.is_training_grid(arrays[0]):
            raise SurflowError("The validation data must lie on the same grid as the data.")
        return _joined(record, _as_record(layout.stack(arrays), columns))

    like = stack.like
    repeats = math.prod(size for dim, size in like.sizes.items() if dim not in layout.domain_dims)
    by_map = repeats >= FEWEST_TIMES and not isinstance(validation, str)
    whole = layout.domain_dims if by_map else ()
    held = hold_out_cells(like, validation, {}, whole, like.copy(data=present.reshape(like.shape)))
    return record._replace(held_out=held.reshape(present.shape))


def _as_record(stack: Stack, columns: Sequence[ColumnInfo]) -> Record:
    setting = stack.setting
    window = stack.whole
    maps = setting.maps(window, np.asarray(stack.x), columns)
    held_out = np.zeros((len(maps), *maps.shape), bool)
    return Record(maps, held_out, setting.layers_of(window), setting.harmonics_of(window))


def _joined(training: Record, validation: Record) -> Record:
    first = training.maps
    second = validation.maps

    def shifted(positions: np.ndarray) -> np.ndarray:
        return np.where(positions == NONE, NONE, positions + len(first))

    maps = Maps(
        x=np.concatenate([first.x, second.x]),
        domain=np.concatenate([first.domain, second.domain]),
        before=np.concatenate([first.before, shifted(second.before)]),
        after=np.concatenate([first.after, shifted(second.after)]),
        columns=first.columns,
        wraps=first.wraps,
    )
    return Record(
        maps,
        np.concatenate([training.held_out, ~validation.held_out]),
        np.concatenate([training.layers, validation.layers]),
        np.concatenate([training.harmonics, validation.harmonics]),
    )
