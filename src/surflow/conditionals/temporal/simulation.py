"""Drawing a series forward in time, from its likelihood.

Each cell is the quantile of its distribution at a level that the caller gives. So the kernel and
its reference implementation give the same paths, and the caller may correlate the levels.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtr

from surflow.conditionals.column.cdf import ConditionalCDF
from surflow.kernels import paths
from surflow.kernels.averages import moving_average
from surflow.kernels.dispatch import can_fuse

from .climate import Departures, as_array
from .likelihood import PAST, Likelihood
from .memory import LONGEST_GAP, USUAL_SIZE
from .packing import pack, rule_numbers
from .timeline import Timeline

UNDAMPED = 256  # steps after a history, which are too few to run away in


@dataclass
class Past:
    """What some paths of one series remember.

    Attributes:
        recent: (paths, longest lag, state width) their latest states, the last one first.
        averages: (paths, timescales, state width).
        undamped: for how many more steps they read the averages and the noise as they are.
    """

    recent: np.ndarray
    averages: np.ndarray
    undamped: int

    def copy(self) -> "Past":
        return Past(self.recent.copy(), self.averages.copy(), self.undamped)


class Simulator:
    """Continues paths of a series. It is made for one call, since it copies the model."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        self.memory = likelihood.memory
        self.climate = likelihood.climate
        # The kernel keeps orders and sums. The rare lookup takes the slow way.
        is_fused = can_fuse() and all(rule.linear for rule, _ in self.climate.rules.rules)
        self.packed = pack(likelihood) if is_fused else None

    @property
    def redrawn(self) -> int:
        """The last steps of a history whose gaps are drawn, since a path starts from them."""
        return max(*self.memory.lags, LONGEST_GAP)

    def remember(self, history: Timeline, count: int) -> Past:
        """The past of `count` paths after one run of steps, which may be empty."""
        memory = self.memory
        longest = max(memory.lags)
        recent = np.tile(memory.state_before_start(), (longest, 1))
        averages = np.zeros((len(memory.timescales), memory.state_width), np.float32)
        if len(history):
            states = memory.states(self.climate.read(history))
            recent[: len(states)] = states[::-1][:longest]
            for average, timescale in zip(averages, memory.timescales, strict=True):
                average[:] = moving_average(states, history.ages, timescale)[-1]
        undamped = UNDAMPED if len(history) else 0
        return Past(np.tile(recent, (count, 1, 1)), np.tile(averages, (count, 1, 1)), undamped)

    def advance(
        self, past: Past, timeline: Timeline, scores: np.ndarray, skip: int = 0
    ) -> np.ndarray:
        """Draw the unknown modelled cells of the next steps, and update the past.

        Args:
            timeline: one run of steps.
            scores: (paths, steps, modelled columns) standard normal noise.
            skip: how many of the timeline's first steps the past has already. They tell the
                given columns' states.

        Returns:
            The modelled columns, in the shape of the scores.
        """
        departures = self.climate.read(timeline)
        states = self.memory.states(departures)[skip:]
        departures = departures.take(slice(skip, None))
        is_long = np.arange(len(states)) >= past.undamped
        scores = scores + is_long[:, None] * as_array(self.likelihood.offsets)
        before = past.copy()
        x = None if self.packed is None else self._by_kernel(past, departures, states, scores)
        if x is None or not self._keeps_rules(x, departures):
            past.recent = before.recent
            past.averages = before.averages
            x = self._by_reference(past, departures, states, scores)
        past.undamped -= len(states)
        return x

    def _by_kernel(
        self, past: Past, departures: Departures, states: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        assert self.packed is not None
        climate = self.climate
        x = np.where(departures.known, departures.timeline.x, np.nan)
        pairs = zip(x.T, climate.features, strict=True)
        known = np.column_stack([rule_numbers(values, features) for values, features in pairs])
        numbers = np.zeros(scores.shape)
        outcomes = np.full(scores.shape, paths.NUMBER)
        levels = np.ascontiguousarray(ndtr(scores).clip(1e-12, 1 - 1e-12))
        arrays = (self.memory.season(departures), np.ascontiguousarray(states), known, levels)
        paths.draw_paths(
            *self.packed, *arrays, past.undamped, past.recent, past.averages, numbers, outcomes
        )

        for j, features in enumerate(climate.features[: climate.modelled]):
            coding = features.coding
            drawn = numbers[..., j]
            if features.has_numbers and coding.column.step:  # with the digits that the data has
                cell = coding.axis.cell(features.tensor(drawn))
                drawn = coding.axis.value((cell.lower + cell.upper) / 2).cpu().numpy()
                drawn[np.isnan(numbers[..., j])] = np.nan
            is_number = outcomes[..., j] == paths.NUMBER
            drawn = np.where(is_number, drawn, np.array(coding.outcomes.values)[outcomes[..., j]])
            numbers[..., j] = np.where(departures.known[:, j], x[:, j], drawn)
        return numbers

    def _keeps_rules(self, x: np.ndarray, departures: Departures) -> bool:
        """Rules that close a loop among unknown cells can lead the kernel to a dead end."""
        rules = self.climate.rules
        if not rules:
            return True
        tensor = self.climate.features[0].tensor
        known = departures.timeline.x
        rows = np.tile(known, (len(x), 1, 1))
        rows[..., : x.shape[2]] = x
        is_broken = rules.broken(tensor(rows).flatten(0, 1)).view(len(x), -1)
        return not np.isnan(x).any() and not (is_broken & ~rules.broken(tensor(known))).any()

    @torch.no_grad()
    def _by_reference(
        self, past: Past, departures: Departures, states: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        memory = self.memory
        climate = self.climate
        tensor = climate.features[0].tensor
        count = len(scores)
        x = np.tile(np.where(departures.known, departures.timeline.x, np.nan), (count, 1, 1))
        rates = 1 / np.array(memory.timescales, np.float32)[:, None]
        damping = as_array(self.likelihood.damping)[:, None]
        for step, season in enumerate(memory.season(departures)):
            state = np.tile(states[step], (count, 1))
            lags = past.recent[:, np.array(memory.lags) - 1]
            averages = past.averages if step < past.undamped else damping * past.averages
            earlier = [lags.reshape(count, -1), averages.reshape(count, -1)]
            for j in self.likelihood.order:
                span = climate.spans[j]
                if not departures.known[step, j]:
                    inputs = tensor(np.hstack([np.tile(season, (count, 1)), state, *earlier]))
                    conditional = self.likelihood.heads[PAST].conditional(j, inputs, 0.0)
                    conditional.exclude_missing()
                    conditional = climate.rules.restrict(conditional, j, tensor(x[:, step]))
                    cdf = ConditionalCDF(conditional, reserve_mass=0, missing=False)
                    x[:, step, j] = cdf.value(tensor(scores[:, step, j])).cpu().numpy()
                    features = climate.features[j].read(x[:, step, j])
                    state[:, span] = features - departures.normals[step, span]
                self._write_change(j, past.recent[:, 0], state)
            past.recent = np.concatenate([state[:, None], past.recent[:, :-1]], 1)
            past.averages += rates * (state[:, None] - past.averages)
        return x[..., : climate.modelled]

    def _write_change(self, j: int, previous: np.ndarray, state: np.ndarray) -> None:
        climate = self.climate
        gap, change, size = climate.width + j + len(climate.columns) * np.arange(3)
        first = climate.firsts[j]
        usual = as_array(climate.usual_changes)[j]
        is_change = previous[:, gap] == 0
        state[:, gap] = 0
        state[:, change] = np.arcsinh((state[:, first] - previous[:, first]) / usual) * is_change
        state[:, size] = (np.abs(state[:, change]) - USUAL_SIZE) * is_change
