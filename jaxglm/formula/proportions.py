"""A binary response that is given as the share of events."""

import numpy as np

from jaxglm.errors import DataError, listing
from jaxglm.formula.column import Column
from jaxglm.formula.rows import as_weights


def holds_proportions(response: Column) -> bool:
    """Tell whether any value lies strictly between 0 and 1. Such numbers are never labels."""
    return response.values.dtype == np.float64 and bool(((response.values > 0) & (response.values < 1)).any())


def as_counts(response: Column, trials: Column | None) -> list[Column]:
    """Turn proportions into columns of events and of non-events. Without `trials`, each row is one trial."""
    shares = response.numbers()
    if (outside := (shares < 0) | (shares > 1)).any():
        raise DataError(
            f"{response.name!r} holds proportions, but also {listing(shares[outside].tolist(), 3)}. Keep them "
            "between 0 and 1, or if the values are labels, make the column a Categorical."
        )
    cells = np.stack([shares, 1 - shares])
    if trials is not None:
        cells *= as_weights(trials)
        # A share of whole trials comes back whole but for rounding, perhaps that of single precision.
        whole = np.rint(cells)
        cells = np.where((np.abs(cells - whole) < 1e-7 * cells.sum(axis=0)) & (whole > 0), whole, cells)
    return [Column(response.name, values, response.missing) for values in cells]
