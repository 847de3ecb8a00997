"""Values as strict JSON and back. Reading builds only the few types that are listed here."""

import datetime
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxglm.errors import DataError
from jaxglm.io.checks import Stored, require

#: For each kind of array: its dtype, and the types that JSON gives its items. An infinity or a NaN is text.
_ARRAY_KINDS = {
    "b": (np.bool_, {bool}),
    "i": (np.int64, {int}),
    "u": (np.int64, {int}),
    "f": (np.float64, {float, int, str}),
    "U": (np.str_, {str}),
}


def plain_fields(fields: Stored) -> dict[str, object]:
    return {key: to_plain(part) for key, part in fields.items()}


def to_plain(value: object) -> object:
    """Turn what JSON lacks into an object with one key, which is a dollar sign and the name of its type."""
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_):
        return to_plain(value.item())
    match value:
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case None | bool() | int() | float() | str() as simple:
            return simple
        case list() | range():
            return [to_plain(part) for part in value]
        case tuple():
            return {"$tuple": to_plain(list(value))}
        case Mapping() if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return plain_fields(value)
        case Mapping():
            return {"$pairs": [to_plain(list(pair)) for pair in value.items()]}
        case np.ndarray() if value.dtype.kind in _ARRAY_KINDS:
            flat = value.ravel().astype(object)
            if value.dtype.kind == "f":
                flat[~np.isfinite(value.ravel())] = value[~np.isfinite(value)].astype(str)
            return {"$array": [value.dtype.kind, value.shape, flat.tolist()]}
        case pd.Interval():
            return {"$interval": to_plain([value.left, value.right, value.closed])}
        case datetime.datetime():
            return {"$time": [value.isoformat(), getattr(value.tzinfo, "key", None)]}
        case datetime.date():
            return {"$date": value.isoformat()}
        case datetime.timedelta():
            return {"$duration": pd.Timedelta(value).isoformat()}
    raise DataError(f"Cannot save the value {value!r}, of type {type(value).__name__}. Use numbers, text or dates.")


def from_plain(fields: Stored) -> object:
    """Undo `to_plain` for one object. This is an `object_hook` for `json.loads`."""
    match fields:
        case {"$float": text}:
            return float(text)
        case {"$tuple": parts}:
            return tuple(parts)
        case {"$pairs": pairs}:
            return dict(pairs)
        case {"$array": [kind, shape, flat]}:
            dtype, item_types = _ARRAY_KINDS[kind]
            require(set(map(type, flat)) <= item_types, "an array holds an item of another type")
            return np.array(flat, dtype).reshape(shape)
        case {"$interval": [left, right, closed]}:
            return pd.Interval(left, right, closed)
        case {"$time": [text, zone]}:
            return pd.Timestamp(text) if zone is None else pd.Timestamp(text).tz_convert(zone)
        case {"$date": text}:
            return datetime.date.fromisoformat(text)
        case {"$duration": text}:
            return pd.Timedelta(text)
    return fields
