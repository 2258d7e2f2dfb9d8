"""Converts observations to network inputs, for training, `load_policy` and ONNX alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from rltui.agents.observation_statistics import ObservationStatistics
from rltui.agents.tensors import copy_into, to_tensor
from rltui.config.agent_settings import AgentSettings
from rltui.envs.layout import Array, ObservationField, ObservationLayout

# Normalized inputs are clipped to this many standard deviations.
MAX_NORMALIZED_VALUE = 10.0


class ImageNormalizer(nn.Module):
    """Standardizes each pixel of one image field. Its buffers are channels-last, like its input."""

    mean: Tensor
    inverse_std: Tensor

    def __init__(self, field: ObservationField, device: torch.device) -> None:
        super().__init__()
        self.field = field
        channels, height, width = field.image_shape
        for name in ("mean", "inverse_std"):
            self.register_buffer(
                name, torch.empty(1, height, width, channels, device=device), persistent=False
            )

    def set_moments(self, mean: Array, variance: Array) -> None:
        # Adding the image's mean variance bounds the gain of a pixel that rarely changes.
        inverse_std = (variance + variance.mean() + 1e-12) ** -0.5
        for buffer, values in ((self.mean, mean), (self.inverse_std, inverse_std)):
            image = _reshape_image(self.field, torch.from_numpy(values.astype(np.float32)))
            copy_into(buffer, image.permute(0, 2, 3, 1))

    def forward(self, values: Tensor) -> Tensor:
        """Modify `values` in place."""
        return (
            values.sub_(self.mean).mul_(self.inverse_std).clamp_(-MAX_NORMALIZED_VALUE, MAX_NORMALIZED_VALUE)
        )


@dataclass
class Inputs:
    """A batch of preprocessed observations, on the device."""

    # Numbers, then categories as one-hot vectors: [batch, vector_size].
    vector: Tensor
    # Each [batch, channels, height, width], unscaled: uint8 takes a quarter of the memory of float32.
    pixels: list[Tensor]
    # For each image, the reciprocal of its largest value so far.
    pixel_scales: Tensor
    # True where an action is allowed.
    mask: Tensor | None
    # For a features extractor: each field of the observation, unprocessed, as [batch, field.size].
    fields: Sequence[Tensor] = ()
    # With `normalize_pixels`, one for each image. They replace `pixel_scales`.
    image_normalizers: nn.ModuleList | None = None

    @cached_property
    def images(self) -> list[Tensor]:
        """The pixels as floats: in [0, 1], or standardized with `normalize_pixels`."""
        images = []
        for index, values in enumerate(map(_copy_to_channels_last, self.pixels)):
            normalizers = self.image_normalizers
            values = normalizers[index](values) if normalizers else values.mul_(self.pixel_scales[index])
            images.append(values.permute(0, 3, 1, 2))
        return images

    def take(self, rows: Array | Tensor | slice) -> Inputs:
        """Return the minibatch that `rows` indexes."""
        # torch rejects an array with negative strides, such as a reversed argsort.
        rows = rows.copy() if isinstance(rows, np.ndarray) else rows
        mask = None if self.mask is None else self.mask[rows]
        pixels, fields = ([values[rows] for values in group] for group in (self.pixels, self.fields))
        return Inputs(self.vector[rows], pixels, self.pixel_scales, mask, fields, self.image_normalizers)


class Preprocessor(nn.Module):
    """Normalizes numbers, encodes categories as one-hot vectors, and scales images."""

    mean: Tensor
    inverse_std: Tensor
    pixel_scales: Tensor

    def __init__(self, layout: ObservationLayout, settings: AgentSettings, device: torch.device) -> None:
        super().__init__()
        self.layout, self.has_extractor = layout, bool(settings.features_extractor_class)
        self.is_normalized = settings.normalize_observations and not self.has_extractor
        self.statistics = ObservationStatistics(
            layout, self.is_normalized, self.is_normalized and settings.normalize_pixels
        )
        self.image_normalizers = nn.ModuleList(
            ImageNormalizer(field, device)
            for field, _ in self.statistics.image_fields
            if self.statistics.pixel_moments
        )
        # The array that `image_normalizers` were last set from.
        self._applied_pixel_mean: Array | None = None
        counts = [count for field in layout.parts for count in field.counts or ()]
        self.one_hot_size = sum(counts)
        self.vector_size = len(self.statistics.mean) + self.one_hot_size
        self.image_shapes = [field.image_shape for field in layout.parts if field.kind == "image"]
        self.category_offsets = to_tensor(np.cumsum([0, *counts])[:-1], device)
        # They are derived from `statistics`.
        for name, values in self._compute_buffers().items():
            self.register_buffer(name, to_tensor(values, device), persistent=False)
        self._update_image_normalizers()

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def forward(self, rows: Array | Tensor) -> Inputs:
        """Preprocess observations that `ObservationLayout.pack` has packed into `rows`."""
        layout = self.layout
        float_section = byte_section = rows if isinstance(rows, Tensor) else to_tensor(rows, self.device)
        if layout.byte_count:
            # The copy aligns the floats, which share their rows with bytes.
            float_section = byte_section[:, : layout.float_section_bytes].clone(
                memory_format=torch.contiguous_format
            )
            float_section = float_section.view(self.mean.dtype) if layout.float_count else float_section
            byte_section = byte_section[:, layout.float_section_bytes :]
        fields = [
            (byte_section if field.in_bytes else float_section)[:, columns]
            for field, columns in layout.field_slices
        ]
        mask = float_section[:, -layout.mask_size :] > 0 if layout.mask_size else None
        return self.encode_fields(fields, mask, self.mean.dtype)

    def encode_fields(self, fields: Sequence[Tensor], mask: Tensor | None, dtype: torch.dtype) -> Inputs:
        """`fields` have shape [batch, field.size], and categories start at 0. Numbers are normalized in
        `dtype`: float32 cannot resolve small changes in a large value until it is centered."""
        columns: dict[str, list[Tensor]] = {"numbers": [], "categories": [], "image": []}
        for field, values in zip(self.layout.parts, fields, strict=True):
            columns[field.kind].append(_reshape_image(field, values) if field.kind == "image" else values)
        vectors = []
        if columns["numbers"]:
            numbers = _concatenate([values.to(dtype) for values in columns["numbers"]])
            if self.is_normalized:
                numbers = (numbers - self.mean.to(dtype)) * self.inverse_std
                numbers = numbers.clamp(-MAX_NORMALIZED_VALUE, MAX_NORMALIZED_VALUE)
            vectors.append(numbers.float())
        if columns["categories"] or not vectors:
            vectors.append(self._encode_one_hot(columns["categories"], batch_size=fields[0].shape[0]))
        extractor_fields = fields if self.has_extractor else ()
        return Inputs(
            _concatenate(vectors),
            columns["image"],
            self.pixel_scales,
            mask,
            extractor_fields,
            self.image_normalizers,
        )

    def update(self, rows: Array) -> None:
        """Add observations to the running statistics."""
        if self.is_normalized:
            self.statistics.update(rows)
            self._update_buffers()

    def state_dict(self, **options: Any) -> Any:
        """Return the statistics. A parent module passes `options`: the policy stores them as extra state."""
        return super().state_dict(**options) if options else self.statistics.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:  # type: ignore[override]
        self.statistics.load_state_dict(state)
        self._update_buffers()

    def _encode_one_hot(self, categories: list[Tensor], batch_size: int) -> Tensor:
        one_hot = self.inverse_std.new_zeros(batch_size, self.one_hot_size)
        if not categories:
            return one_hot
        indices = _concatenate([values.long() for values in categories]) + self.category_offsets
        return one_hot.scatter_(1, indices, 1.0)

    def _compute_buffers(self) -> dict[str, Array]:
        statistics = self.statistics
        return {
            "mean": statistics.mean if self.layout.float64 else statistics.float32_mean,
            "inverse_std": statistics.inverse_std,
            "pixel_scales": np.array([1 / maximum for maximum in statistics.pixel_maxima], np.float32),
        }

    def _update_buffers(self) -> None:
        for name, values in self._compute_buffers().items():
            if values.size:
                copy_into(getattr(self, name), values)
        self._update_image_normalizers()

    def _update_image_normalizers(self) -> None:
        if (moments := self.statistics.pixel_moments) and moments.mean is not self._applied_pixel_mean:
            self._applied_pixel_mean = moments.mean
            ends = np.cumsum([field.size for field, _ in self.statistics.image_fields])
            means, variances = (np.split(values, ends[:-1]) for values in (moments.mean, moments.variance))
            for normalizer, mean, variance in zip(self.image_normalizers, means, variances, strict=True):
                cast(ImageNormalizer, normalizer).set_moments(mean, variance)


def _copy_to_channels_last(pixels: Tensor) -> Tensor:
    """Return a float copy as [batch, height, width, channels], in which convolutions are faster."""
    # On a CPU, interleaving separate planes takes less than half the time of a transposing copy.
    has_planes = pixels.is_cpu and pixels.stride(1) != 1
    values = torch.stack(pixels.unbind(1), dim=3) if has_planes else pixels.permute(0, 2, 3, 1)
    return values.to(torch.float32, copy=True, memory_format=torch.contiguous_format)


def _concatenate(columns: list[Tensor]) -> Tensor:
    return columns[0] if len(columns) == 1 else torch.cat(columns, dim=1)


def _reshape_image(field: ObservationField, values: Tensor) -> Tensor:
    axes = (axis + 1 for axis in field.axes or ())
    return values.reshape(-1, *field.shape).permute(0, *axes).reshape(-1, *field.image_shape)
