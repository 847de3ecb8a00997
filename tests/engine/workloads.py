"""Public calls that between them need each kind of compiled program."""

import jax
import numpy as np
import pandas as pd

import jaxglm as jg


def table(n_rows, n_columns, n_levels=2, seed=0):
    """The columns x0, x1, ..., a response y with levels, and the formula of one on the others."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    formula = "y ~ " + " + ".join(data)
    latent = data.x0 / 2 + rng.logistic(size=n_rows)
    return formula, data.assign(y=pd.qcut(latent, n_levels, labels=False))


def large_fit(n_rows):
    fit = jg.fit(*table(n_rows, 32), "bernoulli", dtype="float32")
    fit.predict()
    jg.residuals(fit)
    jg.marginal_effects(fit, "x0")


def many_levels(n_rows):
    jg.fit(*table(n_rows, 8, 20), "cumulative", dtype="float32").tidy()


def nominal(n_rows):
    jg.fit(*table(n_rows // 4, 8, 5), "categorical").tidy()


def clusters_and_a_coded_factor(n_rows):
    formula, data = table(n_rows // 4, 4, 4)
    data = data.assign(site=pd.Categorical(data.index % 200), household=data.index // 3)
    jg.fit(formula + " + site", data, "poisson", cluster="household", dtype="float32").tidy()


def lbfgs(n_rows):
    jg.fit(*table(n_rows // 4, 32), "bernoulli", solver="lbfgs", dtype="float32").tidy()


def lasso(n_rows):
    jg.fit(*table(n_rows // 4, 32, 4), "gaussian", penalty=jg.ElasticNet(0.01, 1), dtype="float32").tidy()


def resident_arrays(n_rows):
    data = table(n_rows, 32)[1].astype("float32")
    y, X = jax.device_put(data.pop("y").to_numpy()), jax.device_put(data.to_numpy())
    jg.fit_arrays(X, y, "bernoulli", dtype="float32").predict(X)


def groups(n_rows):
    formula, data = table(n_rows, 4, 3)
    jg.fit_groups(formula, data, "cumulative", by=data.index % 16, dtype="float32", progress=False)


def outcomes(n_rows):
    """With a `tol`, a batch goes straight to its round of Newton steps."""
    formula, data = table(n_rows // 16, 8)
    responses = pd.DataFrame(np.random.default_rng(1).poisson(2, (len(data), 64))).add_prefix("y")
    jg.fit_outcomes(formula[1:], data.join(responses), "poisson", list(responses), tol=1e-4, progress=False)


def bootstraps(n_rows):
    formula, data = table(n_rows // 16, 8)
    fit = jg.fit(formula, data, "bernoulli", dtype="float32")
    jg.bootstrap(fit, 64, "stratified", by=data.index % 2, seed=0, progress=False)
    for kind in ("pairs", "bayesian", "parametric"):
        jg.bootstrap(fit, 64, kind, seed=0, progress=False)
    jg.bootstrap(fit, 64, "cluster", by=data.index // 4, seed=0, progress=False)


def scan(n_rows):
    fit = jg.fit(*table(n_rows // 16, 8), "bernoulli", dtype="float32")
    jg.scan(fit, np.random.default_rng(1).integers(3, size=(n_rows // 16, 64), dtype=np.int8), progress=False)


ALL = [
    large_fit,
    many_levels,
    nominal,
    clusters_and_a_coded_factor,
    lbfgs,
    lasso,
    resident_arrays,
    groups,
    outcomes,
    bootstraps,
    scan,
]
