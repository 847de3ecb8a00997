"""What every solver returns."""

from enum import IntEnum
from typing import NamedTuple

from jaxglm.core.backend import Array


class Status(IntEnum):
    """How a fit ended. Compiled code holds it as a number.

    Attributes:
        OK: The maximum was reached.
        NOT_CONVERGED: The steps did not come to an end.
        NOT_IDENTIFIED: The steps came to an end, but the maximum may not be finite or unique.
        SEPARATION: Some estimates are infinite. `core.fit` cannot prove that, and gives one of the two above.
        CROSSING: The curves of a nonparallel cumulative model cross at some row.
        TOO_FEW: A member of a batch has too few rows or levels.
        BOUNDARY: At the maximum some row's mean is at the end of its range. `core.fit` gives `NOT_CONVERGED`.

    Examples:
        >>> import jaxglm as jg
        >>> jg.core.Status(2).label
        'not_identified'
    """

    OK = 0
    NOT_CONVERGED = 1
    NOT_IDENTIFIED = 2
    SEPARATION = 3
    CROSSING = 4
    TOO_FEW = 5
    BOUNDARY = 6

    @property
    def label(self) -> str:
        """The text that results show, such as `"not_converged"`."""
        return self.name.lower()


class Solution(NamedTuple):
    """A maximum of a likelihood, or the point where the search for one stopped.

    Attributes:
        params: The parameters.
        cov: Their covariance, the inverse of the observed information.
        loglik: The log-likelihood there.
        status: A `Status` as a number, which is 0 for a success.
        steps: The number of times that the derivatives were evaluated.
        decrement: The length of the last step, in standard errors.

    Examples:
        >>> import jaxglm as jg
        >>> found = jg.core.fit([[0.0], [0.0], [1.0], [1.0]], [0, 1, 0, 1], "bernoulli", 2, weights=[8, 8, 8, 8])
        >>> print(found.converged, f"standard error {found.cov[1, 1] ** 0.5:.3f}")
        True standard error 0.707
    """

    params: Array
    cov: Array
    loglik: Array
    status: Array
    steps: Array
    decrement: Array

    @property
    def converged(self) -> Array:
        """Whether the status is `OK`."""
        return self.status == Status.OK
