"""Limits on the size of a model, checked before anything large is allocated."""

from collections.abc import Mapping

import numpy as np

from jaxglm.errors import DataError, listing

MAX_LEVELS = 256
#: For families in which a row's cost does not grow with the number of levels.
MAX_BRACKETED_LEVELS = 2048
MAX_PARAMETERS = 5000
#: The share of the machine's memory that the design matrix may take. Fitting holds a second copy.
MAX_MEMORY_SHARE = 0.4

_SMALL_DESIGN_BYTES = 2**28
_MOST_FRACTIONAL_CLASSES = 20


def check_levels(name: str, labels: list[object], limit: int, ordinal: bool) -> None:
    if not ordinal and any(isinstance(label, float) for label in labels):
        limit = _MOST_FRACTIONAL_CLASSES
    if len(labels) > limit:
        raise DataError(
            f"{name!r} has {len(labels):,} different values ({listing(labels, 3)}), over the limit of {limit:,} levels "
            "for this family. If it is continuous, this is the wrong model; or group it, as with pandas.cut."
        )


def check_design(n_rows: int, widths: Mapping[str, int], n_intercepts: int, slopes_per_column: int) -> None:
    """`widths` holds the number of columns of each term."""
    n_columns = sum(widths.values())
    n_params = n_intercepts + n_columns * slopes_per_column
    if n_params > MAX_PARAMETERS:
        raise DataError(f"The model has {n_params:,} parameters, over the limit of {MAX_PARAMETERS:,}. {_widest(widths)}")
    n_bytes = n_rows * n_columns * np.dtype(np.float64).itemsize
    if n_bytes > _SMALL_DESIGN_BYTES and n_bytes > MAX_MEMORY_SHARE * (memory := _machine_memory()):
        raise DataError(
            f"The design matrix of {n_rows:,} rows by {n_columns:,} columns takes {n_bytes / 1e9:.1f} GB, over the "
            f"limit of {MAX_MEMORY_SHARE:.0%} of this machine's {memory / 1e9:.1f} GB. {_widest(widths)}"
        )


def _widest(widths: Mapping[str, int]) -> str:
    term = max(widths, key=widths.__getitem__)
    return f"The widest term is {term!r}, with {widths[term]:,} columns; use fewer columns or group its levels."


def _machine_memory() -> int:
    import psutil

    return psutil.virtual_memory().total
