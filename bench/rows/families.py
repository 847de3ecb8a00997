"""Amounts, overdispersed counts and matched sets, with their data and their calls."""

from typing import Any

import numpy as np

from bench.contenders import Call, fit_arrays, imported_jaxglm, model
from bench.data import Data, predictors
from bench.rows.row import Contender, Row, Source, glum, sklearn_other

_POWER, _SET_SIZE = 1.5, 4
_NEWTON = {"solver": "newton-cholesky", "alpha": 0, "tol": 1e-6}


def skewed(n_rows: int, n_columns: int, kind: str) -> Data:
    """`kind` is "gamma", "tweedie" or "negative_binomial"."""
    rng = np.random.default_rng(n_rows + n_columns)
    X = predictors(rng, n_rows, n_columns)
    mean = np.exp(0.5 + X @ rng.normal(size=n_columns) / n_columns**0.5 / 2)
    if kind == "tweedie":
        return {"X": X, "y": rng.gamma(rng.poisson(mean**0.5), mean**0.5)}
    amounts = rng.gamma(2, mean / 2)
    return {"X": X, "y": amounts if kind == "gamma" else rng.poisson(amounts)}


def matched_sets(n_sets: int, n_columns: int) -> Data:
    """Each set has one case and three controls."""
    rng = np.random.default_rng(n_sets + n_columns)
    X = predictors(rng, n_sets * _SET_SIZE, n_columns)
    latent = (X @ rng.normal(size=n_columns) / n_columns**0.5 + rng.gumbel(size=len(X))).reshape(n_sets, -1)
    return {"X": X, "y": (latent == latent.max(axis=1, keepdims=True)).ravel().astype(int)}


def tweedie(data: Data) -> Call:
    return fit_arrays(data, imported_jaxglm().Tweedie(_POWER))


def matched(data: Data) -> Call:
    return model(data, "bernoulli", {"matched": np.arange(len(data["y"])) // _SET_SIZE})


def statsmodels_negative_binomial(data: Data) -> Call:
    import statsmodels.api as sm

    X = sm.add_constant(data["X"])

    def call() -> tuple[Any, Any]:
        result = sm.NegativeBinomial(data["y"], X, check_rank=False).fit(method="newton", disp=False)
        # Its last parameter is one over the size.
        coef, se, alpha = result.params[:-1], result.bse, result.params[-1]
        return np.insert(coef, 1, -np.log(alpha)), np.insert(se[:-1], 1, se[-1] / alpha)

    return call


FAMILIES = {
    "gamma": Row(
        "Gamma, 600k x 21",
        Source(skewed, 600_000, 21, "gamma"),
        ("fit_arrays", "gamma"),
        [sklearn_other("GammaRegressor", **_NEWTON), glum("gamma")],
        3,
    ),
    "tweedie": Row(
        "Tweedie, 600k x 21",
        Source(skewed, 600_000, 21, "tweedie"),
        (f"{__name__}:tweedie",),
        [sklearn_other("TweedieRegressor", power=_POWER, **_NEWTON), glum(f"tweedie({_POWER})")],
        3,
    ),
    "negative-binomial": Row(
        "Negative binomial, 200k x 21",
        Source(skewed, 200_000, 21, "negative_binomial"),
        ("fit_arrays", "negative_binomial"),
        [Contender("statsmodels", "python:statsmodels", (f"{__name__}:statsmodels_negative_binomial",))],
        10,
    ),
    "matched": Row(
        "Conditional logistic, 100,000 sets of 4, 10 columns",
        Source(matched_sets, 100_000, 10),
        (f"{__name__}:matched",),
        [],
    ),
}
