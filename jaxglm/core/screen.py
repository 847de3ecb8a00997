"""A test, at no cost, that a converged iteration found a finite and unique maximum.

Suppose that some unit direction d lowers no row's likelihood, and moves no predictor by more than
`radius`. In the tail of every link the second derivative is at most C times the first, so the
information along d is at most C * radius times the score along d. That gives

    information along d <= (C * radius * decrement)^2.

A fit with more information than that in every direction is therefore not separated.
"""

from typing import Any

from jaxglm.core.backend import namespace
from jaxglm.core.newton import Maximum

# C above: 1 for logit, about 8 for probit and 40 for cloglog where their tails reach rounding error.
_TAIL_CURVATURE = 100


def largest_variance(cov: Any) -> Any:
    """A bound on the largest eigenvalue."""
    return namespace(cov).abs(cov).sum(axis=-1).max(axis=-1)


def is_certain(maximum: Maximum, radius: Any, total_weight: Any, dtype: Any) -> Any:
    """False for every separated or aliased problem, and for a few healthy ones.

    `radius` bounds the length of a row of standardised columns, with the intercept's 1.
    """
    xp = namespace(maximum.cov)
    rounding = 100 * float(xp.finfo(dtype).eps) * total_weight
    least = xp.maximum((_TAIL_CURVATURE * radius * maximum.decrement) ** 2, rounding)
    return maximum.converged & (largest_variance(maximum.cov) * least < 1)
