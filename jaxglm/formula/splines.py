"""`bs()`, with R's treatment of the boundary."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from formulaic.transforms import basis_spline, stateful_transform
from numpy.typing import ArrayLike

from jaxglm.errors import warn


@stateful_transform
def bs(
    x: ArrayLike,
    df: int | None = None,
    knots: Iterable[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str | None = None,
    *,
    _state: dict[str, Any],
) -> object:
    """Build formulaic's B-spline basis. By default the outer polynomials continue beyond the bounds, with a warning."""
    x = np.asarray(x)
    if "knots" not in _state:
        low = float(x.min()) if lower_bound is None else lower_bound
        high = float(x.max()) if upper_bound is None else upper_bound
        if df and knots is None and (n_knots := df - degree - include_intercept) >= 0:
            quantiles = np.quantile(x[(x >= low) & (x <= high)], np.linspace(0, 1, n_knots + 2)[1:-1])
            df, knots = None, _off_the_boundary(quantiles, low, high).tolist()
        knots = None if knots is None else sorted(knots)
        if knots and (knots[0] < low or knots[-1] > high):
            raise ValueError(f"its knots are not between {low:g} and {high:g}. Give lower_bound and upper_bound.")
        lower_bound, upper_bound = low, high
    arguments = (df, knots, degree, include_intercept, lower_bound, upper_bound, extrapolation or "extend")
    basis = basis_spline(x, *arguments, _state=_state)
    low, high = _state["lower_bound"], _state["upper_bound"]
    if extrapolation is None and ((x < low) | (x > high)).any():
        warn(f"bs() is extrapolated beyond its range of {low:g} to {high:g}, where a spline soon becomes unreliable.")
    return basis


def _off_the_boundary(knots: np.ndarray, low: float, high: float) -> np.ndarray:
    """A knot on the boundary would waste a column, so it moves an eighth of the way to the next one."""
    for bound in (low, high):
        if len(others := knots[knots != bound]):
            knots = np.where(knots == bound, bound + (others[np.abs(others - bound).argmin()] - bound) / 8, knots)
    return knots
