"""Checks on what a file holds. Each raises a `ValueError` that names the faulty part, which `load` reports."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

#: A part of a file, as JSON gives it.
Stored = Mapping[str, Any]

REAL = (int, float)


def require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def check_types(value: object, schema: object, where: str) -> None:
    """Check a value against a schema, which looks like the values that it allows.

    A type stands for its instances, a tuple for any one of its members, `[schema]` for a list, `{str: schema}` for a
    dict with any keys, and any other dict for one that has those keys. Anything else stands for itself.
    """
    if isinstance(schema, dict) and isinstance(value, dict):
        for key, part in (dict.fromkeys(value, schema[str]) if str in schema else schema).items():
            require(key in value, f"{where} lacks {key!r}")
            check_types(value[key], part, f"{where}.{key}")
    elif isinstance(schema, list) and isinstance(value, list):
        for place, item in enumerate(value):
            check_types(item, schema[0], f"{where}[{place}]")
    elif isinstance(schema, tuple):
        check_types(value, next((one for one in schema if _is_alike(value, one)), schema[0]), where)
    else:
        require(_is_alike(value, schema), f"{where} cannot be {value!r:.40}")


def checked_array(value: object, shape: Sequence[int], where: str, kind: str = "f", finite: bool = False) -> np.ndarray:
    """Return the value if it is an array of this shape and kind of dtype."""
    if not isinstance(value, np.ndarray) or value.shape != tuple(shape) or value.dtype.kind != kind:
        raise ValueError(f"{where} is not an array of kind {kind!r} and shape {tuple(shape)}")
    require(not finite or np.isfinite(value).all(), f"{where} is not finite")
    return value


def check_distinct(labels: Sequence[Hashable], where: str) -> None:
    require(None not in labels and len(set(labels)) == len(labels), f"{where} are not distinct labels")


def check_covariance(cov: np.ndarray, where: str) -> None:
    """Check that each matrix on the last two axes is symmetric and has no negative variance, but for rounding."""
    variances, mirrored = np.nan_to_num(np.diagonal(cov, axis1=-2, axis2=-1)), cov.swapaxes(-2, -1)
    rounding = 1e-4 * np.abs(variances).max(axis=-1, keepdims=True, initial=0)
    require((variances >= -rounding).all(), f"{where} has a negative variance")
    errors = np.sqrt(np.abs(variances))
    # A sandwich in single precision loses digits with the square of the condition number.
    allowed = 1e-2 * errors[..., None] * errors[..., None, :] + rounding[..., None]
    is_symmetric = (np.abs(cov - mirrored) <= allowed) | ~(np.isfinite(cov) | np.isfinite(mirrored))
    require(is_symmetric.all(), f"{where} is not symmetric")


def check_agree(one: np.ndarray | float, other: np.ndarray | float, fault: str) -> None:
    """Check that two ways to a statistic agree, in single precision, wherever both give a number."""
    require(np.all(np.isclose(one, other, rtol=1e-5, atol=1e-5) | ~np.isfinite(one + other)), fault)


def _is_alike(value: object, schema: object) -> bool:
    if isinstance(schema, type):
        return isinstance(value, schema) and not (schema is int and isinstance(value, bool))
    return type(value) is type(schema) and (isinstance(schema, dict | list) or value == schema)
