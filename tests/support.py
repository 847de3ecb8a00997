"""Families to run properties over, tables to run them on, and a likelihood written apart from the package's."""

import contextlib
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.special import gammaln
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
    return _ordinal_probs(family, params[:n_splits] - eta[:, None])


def _ordinal_probs(family, z):
    F, one = _DISTRIBUTIONS[family.link].cdf(z), np.ones((len(z), 1))
    if isinstance(family, jg.Cumulative):
        return np.diff(F, prepend=0, append=1)
    if isinstance(family, jg.AdjacentCategory):
        relative = np.hstack([one, np.cumprod((1 - F) / F, axis=1)])
        return relative / relative.sum(axis=1, keepdims=True)
    if family.reverse:
        return np.diff(np.cumprod(F[:, ::-1], axis=1)[:, ::-1], prepend=0, append=1)
    return np.hstack([F, one]) * np.hstack([one, np.cumprod(1 - F, axis=1)])


def negative_binomial_loglik(eta, y):
    size, mean = jnp.exp(eta[1]), jnp.exp(eta[0])
    return (
        gammaln(y + size)
        - gammaln(size)
        - gammaln(y + 1)
        + size * eta[1]
        + y * eta[0]
        - (y + size) * jnp.log(size + mean)
    )


def negative_binomial_mean(eta):
    return jnp.exp(eta[0])


def negative_binomial_sample(key, eta):
    first, second = jax.random.split(key)
    return jax.random.poisson(second, jax.random.gamma(first, jnp.exp(eta[1])) * jnp.exp(eta[0] - eta[1]))


NEGATIVE_BINOMIAL = jg.Custom(
    negative_binomial_loglik, ["mean", "size"], negative_binomial_mean, negative_binomial_sample
)

#: Each model option at least once, on the columns of `rich_table`.
VARIANTS = {
    "partial": (jg.Cumulative(), {"nonparallel": ["z"]}),
    "trend-scale": (jg.ContinuationRatio("probit"), {"nonparallel": {"x": [0, 1, 3]}, "scale": "~ g"}),
    "equidistant-scale": (jg.Cumulative("cloglog"), {"thresholds": "equidistant", "scale": "~ x"}),
    "symmetric-free": (jg.AdjacentCategory(), {"thresholds": "symmetric", "nonparallel": True}),
    "firth": (jg.Bernoulli(), {"penalty": jg.Firth()}),
    "firth-ordinal": (jg.Cumulative(), {"penalty": jg.Firth()}),
    "elastic-net": (jg.Categorical(), {"penalty": jg.ElasticNet(0.03, 0.7)}),
    "gaussian": (jg.Gaussian(), {"offset": "o"}),
    "poisson": (jg.Poisson(), {"offset": "o"}),
    "negative-binomial": (jg.NegativeBinomial(), {"offset": "o"}),
    "tweedie": (jg.Tweedie(1.5), {"offset": "o"}),
    "custom": (NEGATIVE_BINOMIAL, {"formulas": {"size": "~ x"}}),
    "expected": (jg.Bernoulli("cloglog"), {"cov": "expected"}),
    "survey": (jg.Cumulative(), {"sampling_weights": "s"}),
    "cluster": (jg.Gaussian(), {"cluster": "c"}),
}


def over_variants(variants=VARIANTS):
    cases = [pytest.param(*case, id=name, marks=pytest.mark.xdist_group(name)) for name, case in variants.items()]
    return pytest.mark.parametrize(("family", "options"), cases)


def rich_table(family, n=500, seed=0):
    """As `table`, with four levels or a number as y, the offset o, survey weights s and clusters c."""
    data, rng = table(jg.Bernoulli(), n, seed), np.random.default_rng(seed + 1)
    signal = 0.7 * data.x - 0.4 * (data.z - 1) + 0.5 * (data.g == "b")
    if isinstance(family, jg.Gaussian):
        y = 3 + signal + rng.normal(size=n)
    elif family.numeric:
        y = rng.poisson(np.exp(1.5 + signal / 2) * rng.gamma(1.5, 1 / 1.5, n))
    else:
        y = np.searchsorted([0.1] if family.fixed_levels else [-1.2, 0.1, 1.5], signal + rng.logistic(size=n))
    return data.assign(y=y, o=rng.normal(size=n) / 4, s=rng.uniform(0.5, 3, n), c=rng.integers(40, size=n))


def probs_by_name(fit, data, coef=None, scores=None):
    """(rows, levels) of an ordinal fit of `x + z + g`, from the documented meaning of each coefficient's name."""
    coef, n_splits = fit.coef if coef is None else pd.Series(coef, fit.coef.index), len(fit.levels) - 1
    steps, splits = np.arange(n_splits), [f"{j}|{j + 1}" for j in range(n_splits)]
    patterns = dict(zip(splits, np.eye(n_splits), strict=True)) | {"": np.ones(n_splits), "trend": scores}
    patterns |= {"threshold": steps * 0 + 1, "spacing": steps, "central": steps * 0 + 1, "spacing.1": steps - 1}
    columns = {"x": data.x, "z": data.z, "g[T.b]": data.g == "b", "g[T.c]": data.g == "c"}
    z, log_scale = np.zeros((len(data), n_splits)), np.zeros(len(data))
    for name, value in coef.items():
        prefix, _, column = name.rpartition(": ")
        if name in patterns:
            z += value * patterns[name]
        elif prefix == "scale":
            log_scale += value * columns[column].to_numpy()
        else:
            z -= value * np.outer(columns[column], patterns[prefix])
    return _ordinal_probs(fit.family, z / np.exp(log_scale)[:, None])


def gradient(function, at, h=1e-5):
    """By central differences, with the parameters on the last axis."""
    at = np.asarray(at, float)
    return np.stack([(function(at + step) - function(at - step)) / (2 * h) for step in h * np.eye(len(at))], axis=-1)
