"""Limits on the size of a model, checked before anything large is allocated."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from jaxglm.errors import DataError, listing
from jaxglm.formula.response import Needs, Outcome

MAX_LEVELS = 256
#: For families in which a row's cost does not grow with the number of levels.
MAX_BRACKETED_LEVELS = 2048
#: For unordered levels of which some are fractions, which suggests a measurement.
MAX_FRACTIONAL_CLASSES = 20
MAX_COLUMNS = 5000
#: For anything that forms the Hessian at each step.
MAX_PARAMETERS = 5000
#: The share of the machine's memory that the design matrix may take. Fitting holds a second copy.
MAX_MEMORY_SHARE = 0.4
#: A column's typical value and spread must be within this factor of 1, so that variances can be represented.
MAX_MAGNITUDE = 1e100

_SMALL_DESIGN_BYTES = 2**28
# Where a container sees its memory limit, under versions 2 and 1 of Linux's control groups.
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_size(needs: Needs, outcomes: Sequence[Outcome], n_rows: int, widths: Mapping[str, int]) -> None:
    """Refuse a model with too many levels or columns. `widths` holds the number of columns of each term."""
    for outcome in () if needs.fixed_levels else outcomes:
        _check_levels(needs, outcome)
    if len(outcomes) > 1 and not needs.fixed_levels:
        _check_all_levels(needs, outcomes)
    check_columns(n_rows, widths)


def check_term_count(n_terms: int) -> None:
    if n_terms > MAX_COLUMNS:
        raise DataError(
            f"The formula expands to more terms than the limit of {MAX_COLUMNS:,} columns. "
            "Use fewer columns, or interactions of a lower order."
        )


def check_columns(n_rows: int, widths: Mapping[str, int]) -> None:
    """Refuse a matrix that is too wide or too large, before it is built."""
    n_columns = sum(widths.values())
    n_bytes = 8 * n_rows * n_columns
    if n_columns <= MAX_COLUMNS and fits_in_memory(n_bytes):
        return
    term = max(widths, key=widths.__getitem__)
    advice = f"The widest term is {term!r}, with {widths[term]:,} columns; use fewer columns or group its levels."
    if n_columns > MAX_COLUMNS:
        raise DataError(f"The model has {n_columns:,} columns, over the limit of {MAX_COLUMNS:,}. {advice}")
    raise DataError(
        f"The design matrix of {n_rows:,} rows by {n_columns:,} columns takes {n_bytes / 1e9:.1f} GB, over the "
        f"limit of {MAX_MEMORY_SHARE:.0%} of this machine's {_machine_memory() / 1e9:.1f} GB. {advice}"
    )


def check_magnitudes(names: Sequence[str], centres: np.ndarray, spreads: np.ndarray) -> None:
    extreme = (np.maximum(np.abs(centres), spreads) > MAX_MAGNITUDE) | (spreads < 1 / MAX_MAGNITUDE)
    if extreme.any():
        raise DataError(
            f"The values of {names[int(extreme.argmax())]!r} are too large or too close together to compute with, "
            f"beyond {MAX_MAGNITUDE:g} or {1 / MAX_MAGNITUDE:g}. Rescale the column."
        )


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes <= _SMALL_DESIGN_BYTES or n_bytes <= MAX_MEMORY_SHARE * _machine_memory()


def _check_levels(needs: Needs, outcome: Outcome) -> None:
    labels = outcome.labels_with_rows()
    limit = MAX_BRACKETED_LEVELS if needs.flat_cost else MAX_LEVELS
    if not needs.ordinal and any(isinstance(label, float) for label in labels):
        limit = MAX_FRACTIONAL_CLASSES
    if len(labels) > limit:
        raise DataError(
            f"{outcome.name!r} has {len(labels):,} different values ({listing(labels, 3)}), over the limit of "
            f"{limit:,} levels for the {needs.title} family. If it is a measurement, use another model, or group it "
            "with pandas.cut."
        )


def _check_all_levels(needs: Needs, outcomes: Sequence[Outcome]) -> None:
    """The results of a batch have a column for every level of any outcome."""
    many = [labels for outcome in outcomes if len(labels := outcome.labels_with_rows()) > MAX_FRACTIONAL_CLASSES]
    n_levels = len({label for labels in many for label in labels})
    # Each outcome also has a covariance matrix of that size.
    limit = min(MAX_BRACKETED_LEVELS, max(MAX_LEVELS, math.isqrt(_SMALL_DESIGN_BYTES // (8 * len(outcomes)))))
    if n_levels > limit:
        raise DataError(
            f"The outcomes have {n_levels:,} levels between them ({listing(many[0], 3)}), over the limit of "
            f"{limit:,} for this batch of the {needs.title} family. If they are measurements, use another "
            "model, group them with pandas.cut, or fit them one at a time."
        )


def _machine_memory() -> int:
    """Return the least of the physical memory, the cap on the address space and the container's limit, in bytes."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if psutil.LINUX:
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)
