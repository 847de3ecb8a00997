"""For tests of batches. One whose kernel failed would still be right, so they watch what is fitted singly."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pandas as pd

from jaxglm.engine.batch.driver import FEW_MEMBERS
from jaxglm.engine.batch.results import BatchResults


@contextmanager
def fitted_singly():
    """Give a list that collects the numbers of the members that the compiled rounds leave."""
    left, fit_singly = [], BatchResults.fit_singly

    def watched(results, problem_of, among=None, solve=None):
        left.extend(results.pending(among).tolist())
        fit_singly(results, problem_of, among, solve)

    with mock.patch.object(BatchResults, "fit_singly", watched):
        yield left


@contextmanager
def by_the_kernel(n_members):
    """Fail if any members are fitted singly, but for a few stragglers that are not worth a second round."""
    with fitted_singly() as left:
        yield
    assert len(left) <= min(FEW_MEMBERS, n_members // 5), f"{len(left)} of {n_members} were fitted singly"


def with_outliers(seed, n_levels=2, n=500):
    """y rises with x, but for a few gross outliers, which give the cauchit likelihood a second maximum."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    y = np.searchsorted([0] if n_levels == 2 else [-1, 1], 2 * x + rng.standard_cauchy(n))
    x[:4], y[:4] = [300, -200, 500, -400], [0, n_levels - 1, 0, n_levels - 1]
    return pd.DataFrame({"x": x, "y": y})
