"""Converting a pandas DataFrame or Series to plain data and arrays, and back."""

from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]


def encode_table(table: Any) -> dict[str, Any]:
    """Raise an exception unless `decode_table` gives back the same labels, dtypes and values."""
    is_series = isinstance(table, pd.Series)
    frame = table.to_frame() if is_series else table
    encoded = {
        "is_series": is_series,
        "name": table.name if is_series else None,
        "index": _encode_index(frame.index),
        "labels": _encode_index(frame.columns),
        "columns": {index: _encode_values(frame.iloc[:, index]) for index in range(frame.shape[1])},
    }
    assert_equal = pd.testing.assert_series_equal if is_series else pd.testing.assert_frame_equal
    assert_equal(decode_table(encoded), table, check_exact=True)
    return encoded


def decode_table(encoded: dict[str, Any]) -> Any:
    frame = pd.DataFrame({index: _decode_values(column) for index, column in encoded["columns"].items()})
    frame.index, frame.columns = _decode_index(encoded["index"]), _decode_index(encoded["labels"])
    return frame.iloc[:, 0].rename(encoded["name"]) if encoded["is_series"] else frame


def _encode_index(index: Any) -> dict[str, Any]:
    levels = {level: _encode_values(index.get_level_values(level)) for level in range(index.nlevels)}
    return {"levels": levels, "names": list(index.names), "frequency": getattr(index, "freqstr", None)}


def _decode_index(encoded: dict[str, Any]) -> Any:
    levels = list(map(_decode_values, encoded["levels"].values()))
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        index.freq = encoded["frequency"]
    return index.set_names(encoded["names"])


def _encode_values(values: Any) -> dict[str, Any]:
    array = values.to_numpy()
    if array.dtype.kind in "mM":
        items = {"ticks": array.view(np.int64), "unit": str(array.dtype)}
    elif array.dtype.kind == "O":
        items = {"objects": [_encode_object(item) for item in array]}
    else:
        items = {"array": array}
    return {"dtype": str(values.dtype), **items}


def _encode_object(item: Any) -> Any:
    if pd.isna(item):
        return None
    return item if isinstance(item, str | int | float) else str(item)


def _decode_values(encoded: dict[str, Any]) -> Any:
    items = encoded["ticks"].view(encoded["unit"]) if "ticks" in encoded else encoded.get("array")
    return pd.Series(encoded["objects"] if items is None else items, dtype=encoded["dtype"])
