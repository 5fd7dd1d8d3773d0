"""Tuning what only long simulations show: slow swings, wet days, and how series go together.

The likelihood is fitted one step at a time. In a record with a trend or a change of site, a slow
average then gets a coefficient that makes the process all but a random walk, and small errors of
the networks can tip it over. So long paths read the slow averages damped, by as much as keeps their
swings near the record's.
"""

import math

import numpy as np

from surflow.kernels.averages import moving_average

from .climate import Climate, Departures, correlations
from .likelihood import Likelihood
from .region import Region
from .simulation import Simulator
from .timeline import Timeline

# The factors that are tried for an average over 64 steps. One over 256 gets their squares.
DAMPINGS = (0.8, 0.6, 0.3, 0.0)
WIDEST_SWINGS = 1.5  # as a multiple of the record's
LONGEST_PATH = 6000
MOST_PATHS = 4
ROUNDS = 3  # of matching the correlations
MATCHED_SERIES = 6
MATCHED_STEPS = 1500
LEAST_ATOMS = 0.2  # the share of a column's values, from which its frequency of them is matched
PROBE = 0.15  # the offset that is tried, in deviations of the noise
MOST_OFFSET = 0.4
LONGEST_TRIAL = 9000  # steps, which is a year of hours
MOST_TRIALS = 8
BATCHES = 24  # of consecutive steps, whose means give a trial's standard error


def damp_slow_averages(
    likelihood: Likelihood, departures: Departures, cells: float, rng: np.random.Generator
) -> None:
    """Set the damping, from trials that each simulate about so many cells."""
    climate = likelihood.climate
    timescales = np.array(likelihood.memory.timescales)
    powers = np.log2(timescales / 16).clip(0) / 2
    if not powers.any():
        return
    steps = cells // climate.modelled
    longest = np.clip(steps, 4 * timescales[-1], LONGEST_PATH)
    runs = _trial_runs(departures.timeline, steps, longest, MOST_PATHS)
    noise = rng.standard_normal((len(runs), 1, len(runs[0]), climate.modelled))

    allowed = WIDEST_SWINGS * _swings(climate, departures, timescales[-1]) + 0.02
    for damping in DAMPINGS:
        likelihood.damping[:] = likelihood.damping.new_tensor(damping**powers)
        simulator = Simulator(likelihood)
        drawn = [_simulate(simulator, run, own) for run, own in zip(runs, noise, strict=True)]
        swings = np.mean([_swings(climate, own, timescales[-1]) ** 2 for own in drawn], 0) ** 0.5
        if (swings <= allowed).mean() > 0.9:  # of many columns, one is wide by chance
            return


def _trial_runs(timeline: Timeline, steps: float, longest: float, most: int) -> list[Timeline]:
    """The starts of the record's longest runs, all of one length, with about so many steps."""
    starts = np.flatnonzero(timeline.ages == 0)
    starts = starts[np.argsort(-timeline.remaining[starts], kind="stable")]
    length = int(min(longest, timeline.remaining[starts[0]] + 1))
    count = int(np.clip(steps // length, 1, most))
    starts = np.resize(starts[timeline.remaining[starts] + 1 >= length], count)
    return [timeline.take(slice(start, start + length)) for start in starts]


def match_frequencies(
    likelihood: Likelihood, departures: Departures, cells: float, rng: np.random.Generator
) -> None:
    """Offset the noise of columns such as rain, if long paths are clearly too dry or too wet.

    Rain keeps itself going, so chances that are slightly low at each step add up: hourly paths had
    a third too few wet hours. One step of the secant method finds each offset.
    """
    climate = likelihood.climate
    columns = [
        j
        for j, own in enumerate(climate.features[: climate.modelled])
        if own.has_numbers and not own.circular and own.share_of_numbers < 1 - LEAST_ATOMS
    ]
    if not columns:
        return
    simulator = Simulator(likelihood)
    if simulator.packed is None:  # without the kernel, a cell takes a hundred times as long
        cells /= 100
    rows = departures.known[:, columns].any(1).sum()
    steps = max(min(cells // climate.modelled, MOST_TRIALS * rows), BATCHES)
    runs = _trial_runs(departures.timeline, steps, min(steps, LONGEST_TRIAL), MOST_TRIALS)
    noise = rng.standard_normal((len(runs), 1, len(runs[0]), climate.modelled))

    def anomalies(run: int) -> np.ndarray:
        return climate.scores(_simulate(simulator, runs[run], noise[run]))[:, columns]

    drawn = [anomalies(run) for run in range(len(runs))]
    excess = np.vstack(drawn) - np.nanmean(climate.scores(departures)[:, columns], 0)
    bias = excess.mean(0)
    batches = [batch.mean(0) for batch in np.array_split(excess, min(BATCHES, len(excess)))]
    error = np.std(batches, 0, ddof=1) / np.sqrt(len(batches))
    is_biased = np.abs(bias) > 2 * error
    if not is_biased.any():
        return

    probe = -np.sign(bias) * PROBE * is_biased
    likelihood.offsets[columns] = likelihood.offsets.new_tensor(probe)
    again = range(math.ceil(len(runs) / 4))
    response = np.abs(np.mean([anomalies(run) - drawn[run] for run in again], (0, 1)))
    # Part of a bias that is barely significant is the trial's own chance.
    shrunk = np.sqrt((bias**2 - error**2).clip(0))
    offsets = (probe * shrunk / response.clip(1e-9)).clip(-MOST_OFFSET, MOST_OFFSET)
    likelihood.offsets[columns] = likelihood.offsets.new_tensor(offsets)


def _swings(climate: Climate, departures: Departures, timescale: int) -> np.ndarray:
    """(modelled columns,) the root mean square of the slow averages of the known anomalies."""
    scores = climate.scores(departures)[:, : climate.modelled]
    known = ~np.isnan(scores)
    ages = departures.timeline.ages
    averages = moving_average(np.nan_to_num(scores), ages, timescale)
    shares = moving_average(known, ages, timescale)
    return np.sqrt((averages**2).sum(0) / (shares**2).sum(0).clip(1e-9))


def _simulate(simulator: Simulator, run: Timeline, noise: np.ndarray) -> Departures:
    """Draw one run's modelled columns anew, from (1, steps, columns) noise."""
    climate = simulator.climate
    x = run.x.copy()
    x[:, : climate.modelled] = np.nan
    blank = Timeline(x, run.times, run.series)
    past = simulator.remember(blank.take(slice(0)), 1)
    (x[:, : climate.modelled],) = simulator.advance(past, blank, noise)
    return climate.read(blank)


def match_correlations(
    likelihood: Likelihood,
    region: Region,
    timeline: Timeline,
    cells: float,
    rng: np.random.Generator,
) -> None:
    """Raise the noise's correlations until those of simulated series are the record's.

    Part of what stations share comes from each other's past, which a series does not see. Its noise
    has to make up for that, and for dry days, which hide it.
    """
    climate = likelihood.climate
    closest = region.correlations.mean(0).cpu().numpy()
    series = np.sort(np.argsort(-closest[closest.sum(1).argmax()])[:MATCHED_SERIES])
    length = int(np.clip(cells // (len(series) * climate.modelled), 300, MATCHED_STEPS))
    times = timeline.times[0] + np.arange(length)
    runs = []
    for own in series:
        x = np.resize(timeline.x[timeline.series == own], (length, len(climate.columns)))
        runs.append(Timeline(x, times, np.full(length, own)))

    pairs = np.triu_indices(len(series), 1)
    observed = region.correlations.cpu().numpy()[:, series[pairs[0]], series[pairs[1]]]
    wanted = np.arctanh(observed.mean(1).clip(0.05, 0.999))
    simulator = Simulator(likelihood)
    independent = rng.standard_normal((1, length, len(series), climate.modelled))
    for _ in range(ROUNDS):
        noise = independent.copy()
        region.correlate(noise, series)
        drawn = [_simulate(simulator, run, noise[:, :, k]) for k, run in enumerate(runs)]
        scores = np.stack([climate.scores(own) for own in drawn], 2)
        found = [correlations(scores[:, j])[pairs].mean() for j in range(climate.modelled)]
        ratios = wanted / np.arctanh(np.clip(found, 0.05, 0.999))
        region.gains = (region.gains * region.gains.new_tensor(ratios)).clamp(0.5, 3)
