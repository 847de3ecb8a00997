"""Values as strict JSON and back. Reading builds only the few types that are listed here."""

import datetime
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import DataError

_ARRAY_KINDS = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64, "U": np.str_}


def to_plain(value: Any) -> Any:
    """Whatever JSON lacks becomes an object with the one key that names its type, which starts with a dollar sign."""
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
            return {key: to_plain(part) for key, part in value.items()}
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


def from_plain(fields: dict[str, Any]) -> Any:
    """An `object_hook` for `json.loads`."""
    match fields:
        case {"$float": text}:
            return float(text)
        case {"$tuple": parts}:
            return tuple(parts)
        case {"$pairs": pairs}:
            return dict(pairs)
        case {"$array": [kind, shape, flat]}:
            return np.array(flat, _ARRAY_KINDS[kind]).reshape(shape)
        case {"$interval": [left, right, closed]}:
            return pd.Interval(left, right, closed)
        case {"$time": [text, zone]}:
            return pd.Timestamp(text) if zone is None else pd.Timestamp(text).tz_convert(zone)
        case {"$date": text}:
            return datetime.date.fromisoformat(text)
        case {"$duration": text}:
            return pd.Timedelta(text)
    return fields
