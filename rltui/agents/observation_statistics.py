"""The running statistics by which observations are normalized."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from rltui.agents.state import Stateful
from rltui.envs.layout import Array, ObservationLayout

# The pixels' moments are estimated from one observation in this many. A prime cycles through the envs.
PIXEL_SAMPLE_INTERVAL = 31


class PixelMoments(Stateful):
    """The mean and variance of each pixel of all images, in the order of their columns."""

    stored_attributes: ClassVar = {"count": "count", "mean": "mean", "variance": "variance"}

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.variance = 0, np.zeros(size), np.zeros(size)

    def update(self, pixels: Array) -> None:
        self.count += len(pixels)
        self.mean, self.variance = _merge_moments(self.mean, self.variance, pixels, self.count)


class ObservationStatistics(Stateful):
    """The mean and variance of each numeric feature, and the maximum of each image, on the host."""

    stored_attributes: ClassVar = {
        "count": "count",
        "mean": "mean",
        "variance": "variance",
        "shift": "float32_mean",
        "gain": "inverse_std",
        "brightest": "pixel_maxima",
        "pixel_moments": "pixel_moments",
    }
    unsaved = ("layout", "number_fields", "image_fields")
    pixel_moments: PixelMoments | None = None

    def __init__(self, layout: ObservationLayout, is_normalized: bool, normalizes_pixels: bool) -> None:
        self.layout = layout
        self.number_fields, self.image_fields = (
            [(field, field_slice) for field, field_slice in layout.field_slices if field.kind == kind]
            for kind in ("numbers", "image")
        )
        size = sum(field.size for field, _ in self.number_fields)
        self.count = 0
        self.mean, self.variance = np.zeros(size), np.ones(size)
        self.float32_mean, self.inverse_std = np.zeros(size, np.float32), np.ones(size, np.float32)
        # A gridworld often uses only small integers although Box.high is 255, so track the maximum.
        self.pixel_maxima = [
            255.0 if field.in_bytes and not is_normalized else 1.0 for field, _ in self.image_fields
        ]
        if normalizes_pixels and self.image_fields:
            self.pixel_moments = PixelMoments(sum(field.size for field, _ in self.image_fields))

    def update(self, rows: Array) -> None:
        sampled_rows = rows[-self.count % PIXEL_SAMPLE_INTERVAL :: PIXEL_SAMPLE_INTERVAL]
        self.count += len(rows)
        if numbers := self._get_columns(rows, self.number_fields):
            self._update_moments(np.concatenate(numbers, axis=1, dtype=np.float64))
        if images := self._get_columns(rows, self.image_fields):
            maxima = [float(image.max()) for image in images]
            self.pixel_maxima = list(map(max, self.pixel_maxima, maxima, strict=True))
        if self.pixel_moments and len(sampled_rows):
            sampled_images = self._get_columns(sampled_rows, self.image_fields)
            self.pixel_moments.update(np.concatenate(sampled_images, axis=1, dtype=np.float64))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if np.shape(state.get("mean", self.mean)) != self.mean.shape:
            raise ValueError("the saved observation statistics have another shape")
        super().load_state_dict(state)

    def _get_columns(self, rows: Array, fields: list[Any]) -> list[Array]:
        layout = self.layout
        return [
            (layout.get_byte_section if field.in_bytes else layout.get_float_section)(rows)[:, field_slice]
            for field, field_slice in fields
        ]

    def _update_moments(self, numbers: Array) -> None:
        self.mean, self.variance = _merge_moments(self.mean, self.variance, numbers, self.count)
        self.float32_mean = self.mean.astype(np.float32)
        # A feature with zero variance has inverse_std = 1.
        has_varied = self.variance > np.maximum(1e-16, np.square(1e-14 * self.mean))
        self.inverse_std = (np.where(has_varied, self.variance, 1) ** -0.5).astype(np.float32)


def _merge_moments(mean: Array, variance: Array, batch: Array, total_count: int) -> tuple[Array, Array]:
    """Add the rows of `batch`, which `total_count` includes, by the pairwise formula of Chan et al.

    The results are new arrays: a copy of the policy may hold the old ones.
    """
    fraction = len(batch) / total_count
    # A matrix product sums the rows faster than `sum` does.
    ones = np.ones(len(batch))
    batch_mean = ones.dot(batch) / len(batch)
    batch_variance = ones.dot(np.square(batch - batch_mean)) / len(batch)
    delta = batch_mean - mean
    variance = (1 - fraction) * (variance + fraction * delta * delta) + fraction * batch_variance
    return mean + fraction * delta, variance
