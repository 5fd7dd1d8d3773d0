"""What is usual at each place of the training grid: its mean, its seasons and its variability.

Each place has its own regression on the harmonics of time. A map has helped to fit that, and so
lies nearer to it than new maps will. Networks therefore train on the anomalies from regressions
that left out a block of time around each map.
"""

import numpy as np
import torch
from torch import Tensor

from surflow.core.modules import Float64Module

from .coasts import extended, high_pass, local_mean
from .covariance import Covariance
from .kriging import first_guess
from .maps import NONE, Normals

SITE_FEATURES = 5  # the log spreads of the anomalies and of two finer scales, and two coordinates
BUMPS = 2  # the position among them of the spread of bumps,
BUMP_WIDTH = 3.0  # which are what a Gaussian mean of this many cells leaves
FOLDS = 8
FEWEST_MAPS = 8  # in a layer
GAIN = 0.9  # a climatology is used if it leaves less than this share of some error
REFILLS = 3
RINGS = 8


class Climatology(Float64Module):
    """A regression for each layer, variable and place. Its tensors are kept as float32.

    Attributes:
        coefficients: (layers, variables, 1 + harmonics, height, width), with the mean first.
        sites: (layers, variables, SITE_FEATURES, height, width).
    """

    coefficients: Tensor
    sites: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("coefficients", torch.empty(0, dtype=torch.float32))
        self.register_buffer("sites", torch.empty(0, dtype=torch.float32))

    def at(
        self, layers: np.ndarray, harmonics: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> Normals:
        """The normals of maps in these layers and at these times, in some rows and columns."""
        present, layers = np.unique(layers, return_inverse=True)
        coefficients, sites = (
            np.stack(
                [tensor[layer].cpu().numpy()[..., rows[:, None], columns] for layer in present]
            )
            for tensor in (self.coefficients, self.sites)
        )
        seasons = np.empty((len(layers), *coefficients[0, :, 0].shape), np.float32)
        for layer, own in enumerate(coefficients):
            chosen = layers == layer
            seasons[chosen] = np.einsum("mh,vhyx->mvyx", harmonics[chosen], own[:, 1:])
        return Normals(coefficients[layers, :, 0], seasons, sites, layers, harmonics)


def fit_climatology(
    values: np.ndarray,
    layers: np.ndarray,
    harmonics: np.ndarray,
    training: np.ndarray,
    wraps: bool,
    deadline: float,
) -> tuple[Climatology, Normals] | None:
    """Fit each layer of each variable, unless no variable gains by it.

    Args:
        values: (maps, variables, height, width), in the order of time within each layer.
        layers: (maps,) the layer of each.
        harmonics: (maps, harmonics) pairs of sines and cosines, the most important first.
        training: (maps,) which of them to fit to.

    Returns:
        The climatology, and the maps' normals. No map has had a part in its own.
    """
    count = layers.max() + 1
    if np.bincount(layers[training], minlength=count).min() < FEWEST_MAPS:
        return None
    maps, variables, height, width = values.shape
    design = np.column_stack([np.ones(maps), harmonics])
    coefficients = np.zeros((count, variables, design.shape[1], height, width), np.float32)
    sites = np.zeros((count, variables, SITE_FEATURES, height, width), np.float32)
    means = np.zeros(values.shape, np.float32)
    seasons = np.zeros_like(means)
    helps = False
    for j in range(variables):
        completed = _complete(values[:, j], layers, design, wraps, deadline)
        variance = float(np.nanvar(values[:, j]))  # the layers may differ too
        has_values = ~np.isnan(values[:, j]).all((1, 2))
        for layer in range(count):
            own = layers == layer
            fitted = (training & has_values)[own]
            if fitted.sum() < 2:
                continue
            regression = _regress(completed[own], design[own], fitted)
            coefficients[layer, j], means[own, j], seasons[own, j] = regression
            # A mask may include cells that no map has.
            never = np.isnan(values[own, j]).all(0)
            coefficients[layer, j] = _everywhere(np.where(never, np.nan, coefficients[layer, j]))
            observed = values[own, j][fitted]
            anomalies = observed - (means[own, j] + seasons[own, j])[fitted]
            sites[layer, j] = _describe_sites(anomalies, wraps)
            helps |= _gains(observed, anomalies, variance)
    if not helps:
        return None
    climatology = Climatology()
    climatology.coefficients = torch.from_numpy(coefficients)
    climatology.sites = torch.from_numpy(sites)
    return climatology, Normals(means, seasons, sites, layers, harmonics)


def _complete(
    values: np.ndarray, layers: np.ndarray, design: np.ndarray, wraps: bool, deadline: float
) -> np.ndarray:
    """Fill the gaps by kriging anomalies. Else neighbours would be means over different times."""
    known = ~np.isnan(values)
    normals = np.zeros_like(values)
    wanted = np.zeros_like(known)
    groups = [(layers == layer) & known.any((1, 2)) for layer in np.unique(layers)]
    for own in groups:
        counts = known[own].sum(0)
        normals[own] = np.nansum(values[own], 0) / counts.clip(min=1)
        wanted[own] = counts > 0
    if not (wanted & ~known).any():
        return np.nan_to_num(values)
    covariance = Covariance()
    covariance.fit(values - normals, wraps, deadline)
    table = covariance.table(*values.shape[1:])
    for _ in range(REFILLS):
        completed = normals + first_guess(table, values - normals, wanted, wraps)
        for own in groups:
            hat = design[own] @ np.linalg.pinv(design[own], 1e-2)
            if own.sum() < 4 * design.shape[1]:
                hat = np.full_like(hat, 1 / max(len(hat), 1))
            normals[own] = np.tensordot(hat, completed[own], 1)
    return completed


def _regress(
    values: np.ndarray, design: np.ndarray, fitted: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients, and each map's mean and season from other times than its own.

    A pair of harmonics is kept if it predicts those other times better.
    """
    y = values.reshape(len(values), -1)
    folds = np.where(fitted, (fitted.cumsum() - 1) * FOLDS // fitted.sum(), NONE)

    def solve(maps: np.ndarray, terms: list[int], y: np.ndarray) -> np.ndarray:
        x = design[maps][:, terms]
        ridge = np.diag([0.0] + [0.1] * (len(terms) - 1))  # a short record misses some seasons
        return np.linalg.solve(x.T @ x + ridge, x.T) @ y[maps]

    def from_other_folds(terms: list[int], y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = np.empty_like(y)
        seasons = np.empty_like(y)
        for fold in np.unique(folds):
            own = folds == fold
            coefficients = solve(fitted & ~own, terms, y)
            means[own] = coefficients[0]
            seasons[own] = design[own][:, terms[1:]] @ coefficients[1:]
        return means, seasons

    def error(terms: list[int]) -> float:
        some = y[:, :: 1 + y.shape[1] // 2000]
        means, seasons = from_other_folds(terms, some)
        return float(np.square(some - means - seasons)[fitted].mean())

    terms = [0]
    for first in range(1, design.shape[1], 2):
        tried = [*terms, first, first + 1]
        if error(tried) < 0.99 * error(terms):
            terms = tried

    coefficients = np.zeros((design.shape[1], y.shape[1]), np.float32)
    coefficients[terms] = solve(fitted, terms, y)
    means, seasons = from_other_folds(terms, y)
    shape = (-1, *values.shape[1:])
    return coefficients.reshape(shape), means.reshape(shape), seasons.reshape(shape)


def _everywhere(values: np.ndarray) -> np.ndarray:
    """Maps continued into their unknown cells, and far from any known one set to their mean."""
    values = extended(values, RINGS)
    return np.where(np.isnan(values), np.nanmean(values, (-2, -1), keepdims=True), values)


def _describe_sites(anomalies: np.ndarray, wraps: bool) -> np.ndarray:
    """(SITE_FEATURES, height, width). Spreads are smoothed, so that one value tells nothing."""
    counts = (~np.isnan(anomalies)).sum(0)
    features = []
    fine = anomalies - local_mean(anomalies)
    for part in (anomalies, fine, high_pass(anomalies, BUMP_WIDTH, wraps)):
        squares = np.nansum(part**2, 0) / np.where(counts, counts, np.nan)
        floor = 1e-3 * np.nanmean(squares) + 1e-12
        features.append(np.log(_everywhere(local_mean(squares)).clip(min=0) + floor) / 2)
    axes = [np.linspace(-1, 1, side) for side in anomalies.shape[1:]]
    return np.stack([*features, *np.meshgrid(*axes, indexing="ij")])


def _gains(values: np.ndarray, anomalies: np.ndarray, variance: float) -> bool:
    """Whether the anomalies are smaller than the values, on the whole or at the finest scale."""
    whole = np.nanmean(anomalies**2) < GAIN * variance
    fine = [np.nanmean(np.abs(part - local_mean(part))) for part in (anomalies, values)]
    return bool(whole or fine[0] < GAIN * fine[1])
