"""The density of fine fields, factorised by a forward operator, and its training.

For a fine field x, its noise-free observation y = A x, and the recorded observation y′:

    log p(x) = log p(y) + log p(x | y)

`observation_log_prob` is the first term. `detail_log_prob` is the second: a sum over the operator's
stages, with their Jacobians. If y′ is noisy or rounded, the denoiser q(y | y′) leads back to y.
Tensors of fields are (fields, levels, height, width), with NaN for missing values.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from surflow.core.modules import ModuleList
from surflow.core.randomness import normal_like
from surflow.operators import Chain, Coarsen, Linear
from surflow.training import Settings, optimize, within

from .conditioning import Conditioning, Examples, Span
from .kriged import KrigedMaps
from .profiles import ProfileFlow
from .rasters import Rasters
from .stages import BlockMeans, ConditionalModel, Factor, Retrieval, Stage, levels_as_maps

STEPS = 1500  # of each factor's training, if there is no time limit


class StaticFields(NamedTuple):
    """What is fixed at each fine cell, repeated for each field of a batch."""

    mean: Tensor  # the models are of the anomalies from it
    weights: Tensor  # the cells' areas, and 0 outside the domain
    site_features: Tensor


class Batch(NamedTuple):
    """Fine fields to train on."""

    fields: Tensor
    static: StaticFields
    held_out: Tensor  # 1 at the places that are held out and 0 elsewhere, with one level


class FactorisedDensity(nn.Module):
    """The density of fine fields, as that of their observation times that of their detail.

    Args:
        operator: the forward operator.
        levels: the number of a fine field's levels.
        has_map: whether a field covers many places, and is not a single profile.
        rasters: makes the models of maps, and has the sizes of all the conditional models.
    """

    observation: ConditionalModel
    denoiser: ConditionalModel | None

    def __init__(self, operator: Chain, levels: int, has_map: bool, rasters: Rasters) -> None:
        super().__init__()
        constants = rasters.constants
        # Without a retrieval each level is a map of its own, which may have its own land.
        self.joins_levels = bool(operator.retrievals) or not constants.kriged
        self.noise = operator.noise
        self.step = operator.step
        self.stages = ModuleList[Stage]()
        for step in operator.linear:
            if isinstance(step, Linear):
                retrieval = Retrieval(step.matrix, constants)
                self.stages.append(retrieval)
                levels = retrieval.coarse_levels
            elif isinstance(step, Coarsen):
                weighted = step.weights is not None
                self.stages.append(BlockMeans(step.factors, weighted, levels, rasters))

        if has_map:
            self.observation = rasters.values(levels, conditional=False)
        else:
            self.observation = ProfileFlow(levels, 0, constants)

        # Rounding alone confines y to an interval around y′. After noise it may be anywhere.
        interval = None if self.noise else self.step
        if not (self.noise or self.step):
            self.denoiser = None
        elif not has_map:
            self.denoiser = ProfileFlow(levels, levels, constants, interval)
        else:
            self.denoiser = rasters.values(levels, conditional=True, step=interval)

    # ---- The forward operator

    def observe(self, x: Tensor, static: StaticFields) -> Tensor:
        """The noise-free observation y = A x."""
        for stage in self.stages:
            x = stage.observe(x, static.weights)
        return x

    def record(self, y: Tensor) -> Tensor:
        """A draw of the recorded observation y′: y with the operator's noise, and then rounded."""
        if self.noise:
            y = y + self.noise * normal_like(y)
        if self.step:
            y = (y / self.step + 0.5).floor() * self.step
        return y

    def mask_unobserved(self, x: Tensor, static: StaticFields) -> Tensor:
        """The fields, with NaN on land and throughout each block or profile that has a gap."""
        missing = self.is_incomplete(self.observe(x, static))
        missing = interpolate(missing.float(), x.shape[2:], mode="nearest-exact") > 0
        return x.masked_fill(missing | (static.weights == 0), torch.nan)

    def is_incomplete(self, y: Tensor) -> Tensor:
        """Which observations are missing, or belong to a profile of which some are."""
        return y.isnan().any(1, keepdim=True) if self.joins_levels else y.isnan()

    # ---- Scores, each of shape (fields,)

    def observation_log_prob(self, y: Tensor, static: StaticFields) -> Tensor:
        """log p(y)."""
        anomaly = y - self.observe(static.mean, static)
        return self._observation_factor(anomaly, static).log_prob(len(y))

    def detail_log_prob(self, x: Tensor, static: StaticFields) -> Tensor:
        """log p(x | y), which is log p(x) − log p(y)."""
        anomaly = x - static.mean
        total = x.new_zeros(len(x))
        for stage in self.stages:
            factors = stage.factors(anomaly, static.weights, static.site_features)
            log_prob = sum(factor.log_prob(len(x)) for factor in factors)
            total += log_prob + stage.log_jacobian(anomaly)
            anomaly = stage.observe(anomaly, static.weights)
        return total

    def denoising_log_weight(self, y: Tensor, recorded: Tensor, static: StaticFields) -> Tensor:
        """log p(y′ | y) − log q(y | y′), the importance weight of a draw from `denoise`."""
        if self.denoiser is None:
            return recorded.new_zeros(len(recorded))
        mean = self.observe(static.mean, static)
        proposal = _coarse_factor(self.denoiser, y - mean, recorded - mean, static)
        likelihood = self._error_log_prob(recorded - y).nansum((1, 2, 3))
        return likelihood - proposal.log_prob(len(recorded))

    def _error_log_prob(self, error: Tensor) -> Tensor:
        """log p(y′ | y) for each value, from y′ − y."""
        if not self.noise:  # the denoiser draws only values that round to y′
            return torch.zeros_like(error)
        if not self.step:
            log_normaliser = math.log(self.noise * math.sqrt(math.tau))
            return -(error / self.noise).square() / 2 - log_normaliser
        # The Gaussian's mass in the rounding interval, from its lower tail, which keeps its digits.
        upper = torch.special.log_ndtr((self.step / 2 - error.abs()) / self.noise)
        lower = torch.special.log_ndtr((-self.step / 2 - error.abs()) / self.noise)
        return upper + torch.log(-torch.expm1(lower - upper))

    # ---- Draws

    def sample_observation(self, missing: Tensor, static: StaticFields) -> Tensor:
        """A draw from p(y), for fine fields that are NaN where missing and 0 elsewhere."""
        anomaly = _sample_coarse(self.observation, self.observe(missing, static), static)
        return anomaly + self.observe(static.mean, static)

    def denoise(self, recorded: Tensor, static: StaticFields) -> Tensor:
        """A draw from q(y | y′)."""
        if self.denoiser is None:
            return recorded
        mean = self.observe(static.mean, static)
        return _sample_coarse(self.denoiser, recorded - mean, static) + mean

    def refine(self, y: Tensor, static: StaticFields, span: Span = None) -> Tensor:
        """A draw from p(x | y): fine fields that have exactly this noise-free observation.

        With a `span`, the distribution of their anomalies is truncated to that.
        """
        anomaly = y - self.observe(static.mean, static)
        for stage in reversed(list(self.stages)):
            anomaly = stage.refine(anomaly, static.weights, static.site_features, span)
        return (anomaly + static.mean).masked_fill(static.weights == 0, torch.nan)

    # ---- Training

    def fit(self, batches: list[Batch], deadline: float, name: str) -> None:
        """Train the factors' models in turn, each with an equal share of the time that is left.

        They share no parameters, so this maximises the whole likelihood. `name` ends the name of
        each learning curve.
        """
        by_batch = [self._training_factors(batch.fields, batch.static) for batch in batches]
        by_model = list(zip(*by_batch, strict=True))
        steps = STEPS if deadline == math.inf else math.inf
        for done, factors in enumerate(by_model):
            own_deadline = within(deadline, 1 / (len(by_model) - done))
            examples = []
            for factor, batch in zip(factors, batches, strict=True):
                maps_per_field = len(factor.values) // len(batch.held_out)
                held_out = batch.held_out.repeat_interleave(maps_per_field, 0)
                examples.append(Examples(factor.values, factor.conditioning, held_out))
            model = factors[0].model
            assert isinstance(model, KrigedMaps | ProfileFlow)
            with torch.no_grad():
                task = model.training_task(examples, within(own_deadline, 0.3))
            if task is None:
                continue
            settings = Settings(
                batch_size=min(512, max(32, len(task.rows.weights) // 16)),
                learning_rate=4e-3,
                weight_decay=0.05,
                steps=steps,
                deadline=own_deadline,
                name=f"network {done + 1} {name}",
            )
            optimize([task], settings)

    def _training_factors(self, x: Tensor, static: StaticFields) -> list[Factor]:
        """Every model with its data. The denoiser learns from simulated records."""
        anomaly = self.mask_unobserved(x, static) - static.mean
        factors: list[Factor] = []
        for stage in self.stages:
            factors += stage.factors(anomaly, static.weights, static.site_features)
            anomaly = stage.observe(anomaly, static.weights)
        factors.append(self._observation_factor(anomaly, static))
        if self.denoiser is not None:
            mean = self.observe(static.mean, static)
            recorded_anomaly = self.record(anomaly + mean) - mean
            factors.append(_coarse_factor(self.denoiser, anomaly, recorded_anomaly, static))
        return factors

    def _observation_factor(self, anomaly: Tensor, static: StaticFields) -> Factor:
        missing = anomaly * 0  # which keeps NaN
        return _coarse_factor(self.observation, anomaly, missing, static)


def _coarse_conditioning(
    model: ConditionalModel, field: Tensor, static: StaticFields
) -> Conditioning:
    """A conditioning field as the model takes it. A raster model takes each level as a map."""
    if isinstance(model, ProfileFlow):
        return Conditioning(field, static.site_features)
    levels = field.shape[1]
    site_features = static.site_features.repeat_interleave(levels, 0)
    return Conditioning(levels_as_maps(field, levels), site_features)


def _coarse_factor(
    model: ConditionalModel, values: Tensor, field: Tensor, static: StaticFields
) -> Factor:
    if not isinstance(model, ProfileFlow):
        values = levels_as_maps(values, values.shape[1])
    return Factor(model, values, _coarse_conditioning(model, field, static))


def _sample_coarse(model: ConditionalModel, field: Tensor, static: StaticFields) -> Tensor:
    return model.sample(_coarse_conditioning(model, field, static)).reshape(field.shape)
