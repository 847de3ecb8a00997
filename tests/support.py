"""Families to run properties over, tables to run them on, and a likelihood written apart from the package's."""

import contextlib
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxglm as jg

LINKS = ["logit", "probit", "cloglog", "loglog", "cauchit"]
ORDINAL = [
    family
    for link in LINKS
    for family in (
        jg.Cumulative(link),
        jg.AdjacentCategory(link),
        jg.ContinuationRatio(link),
        jg.ContinuationRatio(link, reverse=True),
    )
]
ALL = [*map(jg.Bernoulli, LINKS), jg.Categorical(), *ORDINAL]
FIVE = [jg.Bernoulli(), jg.Categorical(), jg.Cumulative(), jg.AdjacentCategory(), jg.ContinuationRatio()]
#: Each family and each link once, for tests that compile a batch.
MIXED = [
    jg.Bernoulli("cloglog"),
    jg.Categorical(),
    jg.Cumulative(),
    jg.AdjacentCategory("probit"),
    jg.ContinuationRatio("cauchit", reverse=True),
]


def over(families):
    """Parametrise by family. Tests of one family run in one process, where they share its compiled programs."""

    def case(family):
        name = f"{type(family).__name__}-{getattr(family, 'link', '')}{'-reverse' * getattr(family, 'reverse', False)}"
        return pytest.param(family, id=name, marks=pytest.mark.xdist_group(name))

    return pytest.mark.parametrize("family", [case(family) for family in families])


def n_levels(family):
    return family.fixed_levels or 3


def table(family, n=150, seed=0):
    """Columns y, x, z, the factor g, and the whole-number weights w."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.uniform(-1, 3, n),
            "g": rng.choice(list("abc"), n),
            "w": rng.integers(1, 4, n),
        }
    )
    latent = 0.7 * data.x - 0.4 * (data.z - 1) + 0.5 * (data.g == "b") + rng.logistic(size=n)
    return data.assign(y=np.searchsorted([0.1] if n_levels(family) == 2 else [-0.7, 0.8], latent))


@contextlib.contextmanager
def quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jg.FitWarning)
        yield


def assert_same_fit(got, want, tol=1e-6):
    """Coefficients within `tol` standard errors."""
    assert list(got.coef.index) == list(want.coef.index)
    np.testing.assert_allclose((got.coef - want.coef) / want.se, 0, atol=tol)
    np.testing.assert_allclose(got.se, want.se, rtol=10 * tol)
    np.testing.assert_allclose(
        [got.loglik, got.null_deviance, got.nobs], [want.loglik, want.null_deviance, want.nobs], rtol=tol / 100
    )


_DISTRIBUTIONS = {
    "logit": stats.logistic,
    "probit": stats.norm,
    "cloglog": stats.gumbel_l,
    "loglog": stats.gumbel_r,
    "cauchit": stats.cauchy,
}


def textbook_probs(family, params, X, offset=0):
    """(rows, levels), straight from each family's definition."""
    params, X = np.asarray(params), np.asarray(X)
    if isinstance(family, jg.Categorical):
        eta = np.column_stack([np.ones(len(X)), X]) @ params.reshape(X.shape[1] + 1, -1)
        return special.softmax(np.column_stack([np.zeros(len(X)), eta]), axis=1)
    cdf, n_splits = _DISTRIBUTIONS[family.link].cdf, len(params) - X.shape[1]
    eta = X @ params[n_splits:] + offset
    if isinstance(family, jg.Bernoulli):
        return np.column_stack([1 - cdf(params[0] + eta), cdf(params[0] + eta)])
    F, one = cdf(params[:n_splits] - eta[:, None]), np.ones((len(X), 1))
    if isinstance(family, jg.Cumulative):
        return np.diff(F, prepend=0, append=1)
    if isinstance(family, jg.AdjacentCategory):
        relative = np.hstack([one, np.cumprod((1 - F) / F, axis=1)])
        return relative / relative.sum(axis=1, keepdims=True)
    if family.reverse:
        return np.diff(np.cumprod(F[:, ::-1], axis=1)[:, ::-1], prepend=0, append=1)
    return np.hstack([F, one]) * np.hstack([one, np.cumprod(1 - F, axis=1)])
