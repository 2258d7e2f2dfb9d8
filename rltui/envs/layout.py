"""The agent's representation of observations and actions. It is plain data, so a saved policy needs no env.

Regardless of its space, an observation is packed into one flat row, so that batches, rollouts and the replay
buffer are ordinary two-dimensional arrays. A row has a section of floats (the fields, then the action mask)
and a section of bytes. Its dtype is that of the floats if there are no bytes, and uint8 otherwise.
"""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class ObservationField:
    """One array within an observation. `path` holds the Dict keys and Tuple indices that lead to it."""

    path: list[str | int]
    kind: Literal["numbers", "categories", "image"]
    shape: list[int]
    in_bytes: bool = False
    # For each categorical variable: its number of values, and its lowest value.
    counts: list[int] | None = None
    starts: list[int] | None = None
    # For an image: its axes in the order (optional stack), channels, height, width.
    axes: list[int] | None = None
    # For a Box: its dtype and its flat bounds, each with one item if that applies to every element.
    dtype: str | None = None
    low: list[float] | None = None
    high: list[float] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Channels, height and width. Stacked frames count as channels."""
        *channels, height, width = (self.shape[axis] for axis in self.axes or ())
        return math.prod(channels), height, width


@dataclass(frozen=True)
class ObservationLayout:
    parts: list[ObservationField]
    mask_size: int = 0
    # float32 cannot resolve small changes in a large value, such as a timestamp.
    float64: bool = False

    @cached_property
    def float_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64 if self.float64 else np.float32)

    @cached_property
    def float_section_bytes(self) -> int:
        return self.float_dtype.itemsize * self.float_count

    @cached_property
    def field_slices(self) -> list[tuple[ObservationField, slice]]:
        """Each field with its slice of the float section or, if `in_bytes`, of the byte section."""
        return _assign_slices(self.parts, lambda field: field.in_bytes)

    @cached_property
    def float_count(self) -> int:
        return sum(field.size for field in self.parts if not field.in_bytes) + self.mask_size

    @cached_property
    def byte_count(self) -> int:
        return sum(field.size for field in self.parts if field.in_bytes)

    @cached_property
    def is_single_vector(self) -> bool:
        """The common case, in which the row is the observation itself."""
        first = self.parts[0]
        return not first.path and first.kind == "numbers" and len(first.shape) == 1 and not self.mask_size

    def allocate_rows(self, count: int) -> Array:
        """Return `count` zero-filled rows."""
        if not self.byte_count:
            return np.zeros((count, self.float_count), self.float_dtype)
        return np.zeros((count, self.float_section_bytes + self.byte_count), np.uint8)

    def allocate_row(self) -> Array:
        return self.allocate_rows(1).reshape(-1)

    def get_float_section(self, rows: Array) -> Array:
        return rows[..., : self.float_section_bytes].view(self.float_dtype) if self.byte_count else rows

    def get_byte_section(self, rows: Array) -> Array:
        return rows[..., self.float_section_bytes :]

    def get_action_masks(self, rows: Array) -> Array | None:
        """Return boolean masks that are True for allowed actions, or None if `mask_size` is 0."""
        return self.get_float_section(rows)[..., -self.mask_size :] > 0 if self.mask_size else None

    def pack(self, observation: Any, row: Array, mask: Any = None) -> None:
        """Copy `observation` and `mask` into `row`. Raise ValueError, naming the field, on a mismatch."""
        if self.is_single_vector and not self.byte_count and getattr(observation, "shape", None) == row.shape:
            row[:] = observation
            return
        floats = self.get_float_section(row)
        for field, field_slice in self.field_slices:
            section = self.get_byte_section(row) if field.in_bytes else floats
            section[field_slice] = _flatten_field(field, observation)
        if self.mask_size:
            flat_mask = flatten_action_mask(mask)
            if flat_mask.size != self.mask_size:
                advice = ". Give a tuple of the subspaces' masks, not a dict" * isinstance(mask, dict)
                raise ValueError(f"the action mask has {flat_mask.size} values, not {self.mask_size}{advice}")
            floats[-self.mask_size :] = flat_mask

    def find_non_finite_field(self, rows: Array) -> str | None:
        """Return the name of the first field that contains NaN or infinity, or None."""
        floats = self.get_float_section(rows)
        if np.count_nonzero(np.isfinite(floats)) == floats.size:
            return None
        field_names = (
            field.name
            for field, field_slice in self.field_slices
            if not field.in_bytes and not np.isfinite(floats[:, field_slice]).all()
        )
        return next(field_names, "action mask")


def flatten_action_mask(mask: Any) -> Array:
    """Flatten `mask`, which may be nested sequences of arrays, with None for a continuous subspace."""
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return np.concatenate([[], *(flatten_action_mask(item) for item in mask if item is not None)])
    return np.ravel(mask)


def _flatten_field(field: ObservationField, observation: Any) -> Array:
    try:
        for key in field.path:
            observation = observation[key]
        values = np.asarray(observation).ravel()
    except LookupError, TypeError, ValueError:
        raise ValueError(f"{field.name} is missing") from None
    if values.size != field.size or values.dtype.kind not in "biuf":
        actual = f"shape {np.shape(observation)}" if values.dtype.kind in "biuf" else repr(observation)[:60]
        raise ValueError(f"{field.name} must be a numeric array of shape {tuple(field.shape)}, got {actual}")
    if field.counts and field.starts:
        indices = [value - start for value, start in zip(values.tolist(), field.starts, strict=True)]
        if not all(0 <= index < count for index, count in zip(indices, field.counts, strict=True)):
            raise ValueError(f"{field.name} is {observation}, which is outside its space")
        if values.dtype.kind == "f" and (values % 1).any():
            raise ValueError(f"{field.name} is {observation}, but its discrete space contains only integers")
        return np.array(indices)
    if field.in_bytes and values.dtype != np.uint8:
        with np.errstate(invalid="ignore"):
            lossy_values = values[values.astype(np.uint8) != values]
        if lossy_values.size:
            raise ValueError(
                f"{field.name} has dtype {values.dtype} and the value {lossy_values[0]!s}, but its space "
                "declares integers that fit uint8. Declare a Box with dtype float32, or return integers "
                "from 0 to 255"
            )
    return values


@dataclass(frozen=True)
class ActionField:
    """One array within an action. `path` holds the Dict keys and Tuple indices that lead to it."""

    path: list[str | int]
    is_discrete: bool
    shape: list[int]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class ActionLayout:
    """Agents output zero-based indices, or for a Box values near [-1, 1]; `to_env` converts them.

    A batch of an agent's actions has shape [batch] for Discrete, and [batch, size] for the others.
    A Tuple or Dict is flattened, with its discrete dimensions first. It is "mixed" if it has both kinds.
    """

    kind: Literal["discrete", "multi-discrete", "box", "mixed"]
    shape: list[int]
    dtype: str
    counts: list[int]
    starts: list[int]
    low: list[float]
    high: list[float]
    # The leaves of a Tuple or Dict, in the space's order.
    fields: list[ActionField] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def allocate_batch(self, count: int) -> Array:
        shape = (count,) if self.kind == "discrete" else (count, self.size)
        return np.zeros(shape, np.float32 if self.low else np.int64)

    @cached_property
    def field_slices(self) -> list[tuple[ActionField, slice]]:
        """Each field with its slice of the discrete dimensions or of the continuous ones."""
        fields = self.fields or [ActionField([], not self.low, self.shape, self.dtype)]
        return _assign_slices(fields, lambda field: field.is_discrete)

    def to_env(self, actions: Array) -> list[Any]:
        """Return each row of `actions` as a member of the env's action space."""
        if self.kind == "discrete":
            indices: list[int] = self.to_env_batch(actions).tolist()
            return indices
        batches = self.to_env_fields(actions)
        if not self.fields:
            return [batches[0][index, ...] for index in range(len(actions))]
        columns = [
            batch.tolist()
            if field.is_discrete and not field.shape
            else [batch[index, ...] for index in range(len(batch))]
            for field, batch in zip(self.fields, batches, strict=True)
        ]
        paths = [field.path for field in self.fields]
        return [nest_values(zip(paths, row, strict=True)) for row in zip(*columns, strict=True)]

    def to_env_batch(self, actions: Array) -> Array:
        """Like `to_env`, but as one array. The action space must not be a Tuple or Dict."""
        if self.kind == "discrete":
            return actions + self.starts[0] if self.starts[0] else actions
        return self.to_env_fields(actions)[0]

    def to_env_fields(self, actions: Array) -> list[Array]:
        """Return the env's values of each field, with shape [batch, *field.shape]."""
        actions, discrete_count = actions.reshape(len(actions), self.size), len(self.counts)
        indices = continuous_values = actions
        if self.counts:
            indices = actions[:, :discrete_count].astype(np.int64) + np.array(self.starts)
        if self.low:
            center, half_range, low, high = self.box_scaling
            continuous_values = np.minimum(
                np.maximum(center + half_range * actions[:, discrete_count:], low), high
            )
        batches = []
        for field, columns in self.field_slices:
            values = (indices if field.is_discrete else continuous_values)[:, columns]
            values = values if np.dtype(field.dtype).kind == "f" else values.round()
            batches.append(values.astype(field.dtype).reshape(len(actions), *field.shape))
        return batches

    @property
    def bounded_mask(self) -> Array:
        """True for the Box dimensions with both bounds. Some envs use the largest float for "unbounded"."""
        return (np.array(self.low) > -1e30) & (np.array(self.high) < 1e30)

    @cached_property
    def box_scaling(self) -> tuple[Array, Array, Array, Array]:
        low, high = np.array(self.low), np.array(self.high)
        bounded = self.bounded_mask
        finite_low, finite_high = np.where(bounded, low, 0), np.where(bounded, high, 0)
        center = np.where(bounded, (finite_low + finite_high) / 2, np.clip(0, low + 1, high - 1))
        return center, np.where(bounded, (finite_high - finite_low) / 2, 1), low, high


def _assign_slices[Field: (ObservationField, ActionField)](
    fields: list[Field], get_section: Callable[[Field], bool]
) -> list[tuple[Field, slice]]:
    """Pair each field with its slice of one of two sections, in which the fields are consecutive."""
    ends = {False: 0, True: 0}
    slices = []
    for field in fields:
        section = get_section(field)
        slices.append((field, slice(ends[section], ends[section] + field.size)))
        ends[section] += field.size
    return slices


def nest_values(items: Iterable[tuple[list[str | int], Any]]) -> Any:
    """Build nested dicts from (path, value) pairs. A level whose keys are 0, 1, 2... becomes a tuple."""
    children: dict[str | int, list[tuple[list[str | int], Any]]] = {}
    for path, value in items:
        if not path:
            return value
        children.setdefault(path[0], []).append((path[1:], value))
    nested = {key: nest_values(child_items) for key, child_items in children.items()}
    return tuple(nested.values()) if list(nested) == list(range(len(nested))) else nested


@dataclass(frozen=True)
class Layout:
    observations: ObservationLayout
    actions: ActionLayout

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        fields = [ObservationField(**field) for field in data["observations"]["parts"]]
        action_fields = [ActionField(**field) for field in data["actions"]["fields"] or ()]
        return cls(
            ObservationLayout(fields, data["observations"]["mask_size"], data["observations"]["float64"]),
            ActionLayout(**data["actions"] | {"fields": action_fields or None}),
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def compute_hash(self) -> str:
        """Hash the properties that determine a network's shape, which exclude a Box's bounds."""
        shapes = [
            (field.path, field.kind, field.shape, field.in_bytes, field.counts)
            for field in self.observations.parts
        ]
        actions = (self.actions.kind, self.actions.size, self.actions.counts, self.observations.mask_size)
        action_fields = [(field.path, field.is_discrete, field.shape) for field in self.actions.fields or ()]
        return hashlib.sha256(repr((shapes, actions, *action_fields)).encode()).hexdigest()[:12]
