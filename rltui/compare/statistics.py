"""Estimates with 95% intervals. Resampling is seeded, so the same runs always give the same numbers."""

import math
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

CONFIDENCE_LEVEL = 0.95
RESAMPLE_COUNT = 2000
BOOTSTRAP_SEED = 0

_INTERVAL_QUANTILES = [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2]

FloatArray = NDArray[np.float64]


class Estimate(NamedTuple):
    """A value with its confidence interval. The bounds are None for a single sample."""

    value: float
    low: float | None = None
    high: float | None = None


class ConfidenceBand(NamedTuple):
    """An estimate at each point of a curve, and NaN where there is none."""

    value: FloatArray
    low: FloatArray
    high: FloatArray


def estimate_interquartile_mean(samples: ArrayLike) -> Estimate:
    """Return the mean of the middle 50% (Agarwal et al. 2021), with its percentile bootstrap interval."""
    band = estimate_interquartile_band(np.asarray(samples, float).reshape(-1, 1))
    value, low, high = (float(values[0]) for values in band)
    return Estimate(value) if math.isnan(low) else Estimate(value, low, high)


def estimate_interquartile_band(samples: FloatArray) -> ConfidenceBand:
    """Estimate the interquartile mean of each column of `samples` [seeds, points], ignoring NaN."""
    sorted_samples, counts = np.sort(samples, axis=0), (~np.isnan(samples)).sum(axis=0)
    band = ConfidenceBand(*np.full((3, samples.shape[1]), np.nan))
    for count in set(counts.tolist()) - {0}:
        points = counts == count
        present = sorted_samples[:count, points]
        # Subtract the median sample, so that equal samples give their value with no rounding error.
        pivot = present[count // 2]
        offsets = present - pivot
        band.value[points] = pivot + offsets[_get_interquartile_slice(count)].mean(axis=0)
        if count > 1:
            resampled = _compute_resampling_weights(count) @ offsets
            band.low[points], band.high[points] = pivot + np.quantile(resampled, _INTERVAL_QUANTILES, axis=0)
    return band


def estimate_median(samples: ArrayLike) -> Estimate:
    """Return the median with its percentile bootstrap interval. Infinity (unsolved) ranks last."""
    sorted_samples = np.sort(np.asarray(samples, float))
    value = float(np.median(sorted_samples))
    if len(sorted_samples) == 1:
        return Estimate(value)
    resampled = np.median(sorted_samples[_resample_ranks(len(sorted_samples))], axis=1)
    # Interpolating towards infinity would give NaN.
    low, high = np.quantile(resampled, _INTERVAL_QUANTILES, method="inverted_cdf")
    return Estimate(value, float(low), float(high))


def estimate_mean_return(mean: float, std: float | None, count: int) -> Estimate:
    """Return `mean` with its Student's t interval, from the sample `std` of `count` returns."""
    if std is None or count < 2:
        return Estimate(mean)
    # Imported here, because comparing groups needs no t quantile and should not wait for SciPy.
    from scipy.special import stdtrit

    half_width = float(stdtrit(count - 1, (1 + CONFIDENCE_LEVEL) / 2)) * std / math.sqrt(count)
    return Estimate(mean, mean - half_width, mean + half_width)


def estimate_mean(samples: ArrayLike) -> Estimate:
    """Return the mean with its percentile bootstrap interval."""
    sorted_samples = np.sort(np.asarray(samples, float))
    value = float(sorted_samples.mean())
    if len(sorted_samples) == 1:
        return Estimate(value)
    resampled = sorted_samples[_resample_ranks(len(sorted_samples))].mean(axis=1)
    return Estimate(value, *np.quantile(resampled, _INTERVAL_QUANTILES).tolist())


def estimate_proportion(proportion: float, count: int) -> Estimate:
    """Return the `proportion` of successes in `count` trials, with its Wilson score interval."""
    if count < 1:
        return Estimate(proportion)
    weight = NormalDist().inv_cdf(_INTERVAL_QUANTILES[1]) ** 2 / count
    center = (proportion + weight / 2) / (1 + weight)
    half_width = math.sqrt(weight * (proportion * (1 - proportion) + weight / 4)) / (1 + weight)
    # Rounding could otherwise put a bound outside [0, 1], or exclude a proportion of 0 or 1.
    low, high = min(center - half_width, proportion), max(center + half_width, proportion)
    return Estimate(proportion, max(low, 0.0), min(high, 1.0))


def estimate_probability_of_improvement(samples: ArrayLike, reference_samples: ArrayLike) -> Estimate:
    """Return P(X > Y) + P(X = Y) / 2 for X in `samples` and Y in `reference_samples` (Agarwal et al. 2021).

    The percentile bootstrap interval resamples the two independently.
    """
    x, y = np.sort(np.asarray(samples, float)), np.sort(np.asarray(reference_samples, float))
    wins = (x[:, None] > y) + (x[:, None] == y) / 2
    rng = np.random.default_rng(BOOTSTRAP_SEED)
    x_counts, y_counts = (
        rng.multinomial(count, np.full(count, 1 / count), RESAMPLE_COUNT) for count in wins.shape
    )
    resampled = (x_counts @ wins * y_counts).sum(axis=1) / wins.size
    return Estimate(float(wins.mean()), *np.quantile(resampled, _INTERVAL_QUANTILES).tolist())


def _get_interquartile_slice(count: int) -> slice:
    return slice(count // 4, count - count // 4)


def _resample_ranks(count: int) -> NDArray[np.int64]:
    return np.sort(np.random.default_rng(BOOTSTRAP_SEED).integers(0, count, (RESAMPLE_COUNT, count)), axis=1)


@lru_cache(16)
def _compute_resampling_weights(count: int) -> FloatArray:
    """Return [resamples, ranks] weights that map sorted samples to each resample's interquartile mean."""
    interquartile_ranks = _resample_ranks(count)[:, _get_interquartile_slice(count)]
    weights = np.zeros((RESAMPLE_COUNT, count))
    np.add.at(
        weights, (np.arange(RESAMPLE_COUNT)[:, None], interquartile_ranks), 1 / interquartile_ranks.shape[1]
    )
    return weights
