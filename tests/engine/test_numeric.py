"""Gaussian, Poisson, and likelihoods and links that users write."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import jaxglm as jg
from tests.support import NEGATIVE_BINOMIAL, assert_same_fit, gradient, over, quiet, rich_table

FORMULA = "y ~ g + x + z"


@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + x"])
def test_gaussian_is_least_squares_on_the_repeated_rows(formula):
    data = rich_table(jg.Gaussian(), 40)
    fit = jg.fit(formula, data, "gaussian", weights="w", offset="o")
    want = smf.ols(formula, data.assign(y=data.y - data.o).loc[data.index.repeat(data.w)]).fit()
    np.testing.assert_allclose(
        fit.tidy(), np.column_stack([want.params, want.bse, want.tvalues, want.pvalues, want.conf_int()]), 1e-8
    )
    total = want.centered_tss if "0" not in formula else want.uncentered_tss
    np.testing.assert_allclose(
        [fit.loglik, fit.aic, fit.dispersion, fit.null_deviance], [want.llf, want.aic + 2, want.scale, total]
    )
    np.testing.assert_allclose(fit.predict(data), want.predict(data) + data.o)


@pytest.mark.parametrize(("unit", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e8)])
@pytest.mark.parametrize("penalty", [None, jg.ElasticNet(0.1, 0)])
def test_the_units_of_a_gaussian_response_change_nothing(unit, shift, penalty):
    data = rich_table(jg.Gaussian())
    want = jg.fit(FORMULA, data, "gaussian", penalty=penalty)
    got = jg.fit(FORMULA, data.assign(y=data.y * unit + shift), "gaussian", penalty=penalty)
    np.testing.assert_allclose(got.tidy().iloc[1:, :2] / unit, want.tidy().iloc[1:, :2], 1e-6)


def test_an_exact_line_has_no_error():
    fit = jg.fit("y ~ x", {"x": [0.1, 0.2, 0.7, 1.3], "y": [1.2, 1.4, 2.4, 3.6]}, "gaussian")
    np.testing.assert_allclose([*fit.coef, *fit.se], [1, 2, 0, 0], atol=1e-14)
    assert jg.fit("y ~ x", {"x": [0, 1], "y": [1, 3]}, "gaussian").se.isna().all()


@pytest.mark.parametrize(("n", "factor"), [(200, 1), (200, 10**7), (40_000, 1)])
def test_poisson_agrees_with_statsmodels(n, factor):
    data = rich_table(jg.Poisson(), n).assign(y=lambda d: d.y * factor)
    fit = jg.fit(FORMULA, data, "poisson", weights="w", offset="o")
    want = smf.glm(FORMULA, data, family=sm.families.Poisson(), freq_weights=data.w, offset=data.o).fit(
        tol=1e-13, maxiter=30
    )
    np.testing.assert_allclose([fit.coef, fit.se], [want.params, want.bse], 1e-7)
    np.testing.assert_allclose([fit.loglik, fit.deviance, fit.aic], [want.llf, want.deviance, want.aic])
    np.testing.assert_allclose(fit.predict(), want.mu)


def test_a_group_of_zero_counts_is_separated():
    data = rich_table(jg.Poisson()).assign(y=lambda d: d.y * (d.g != "c"))
    with pytest.warns(jg.FitWarning, match=r"Separation.*g\[T.c\]"):
        fit = jg.fit(FORMULA, data, "poisson")
    rest = jg.fit(FORMULA, data[data.g != "c"], "poisson")
    assert fit.coef["g[T.c]"] == -np.inf
    np.testing.assert_allclose([*fit.coef.drop("g[T.c]"), fit.loglik], [*rest.coef, rest.loglik])
    np.testing.assert_allclose(fit.predict(), rest.predict().reindex(data.index, fill_value=0))


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("poisson", [1, -2, 3], "needs counts.*-2"),
        ("poisson", [0, 0, 0], "only the value"),
        ("gaussian", [2, 2, 2], "only the value"),
        ("gaussian", ["a", "b", "c"], "must hold numbers"),
        ("gaussian", ["1,5", "2", "3"], "looks like numbers"),
        ("gaussian", [1, np.inf, 2], "infinite"),
    ],
)
def test_a_response_that_does_not_suit_is_refused(family, y, message):
    with pytest.raises(jg.DataError, match=message):
        jg.fit("y ~ 1", {"y": y}, family)


def test_fractional_counts_warn_unless_the_errors_are_robust():
    data = rich_table(jg.Poisson()).assign(y=lambda d: d.y / 3)
    with pytest.warns(jg.FitWarning, match="whole number.*offset"):
        plain = jg.fit(FORMULA, data, "poisson")
    np.testing.assert_allclose(jg.fit(FORMULA, data, "poisson", cov="sandwich").coef, plain.coef)


@over([jg.Gaussian(), jg.Poisson(), NEGATIVE_BINOMIAL])
def test_the_core_takes_numeric_families(family, x64):
    data = rich_table(family)
    X, y = data[["x", "z"]].to_numpy(), data.y.to_numpy()
    found, want = jg.core.fit(X, y, family), jg.fit_arrays(X, y, family)
    np.testing.assert_allclose(
        [*found.params, *np.diag(found.cov) ** 0.5, found.loglik], [*want.coef, *want.se, want.loglik], 1e-6
    )
    np.testing.assert_allclose(jg.core.probs(found.params, X, None, family)[:, 0], want.predict(), 1e-6)

    def params(w):
        return jg.core.fit(X, y, family, weights=jnp.ones(len(y)).at[:2].set(w)).params

    # The reverse mode transposes the forward one, so it exercises both.
    np.testing.assert_allclose(jax.jacrev(params)(np.ones(2)), gradient(params, np.ones(2), 1e-3), atol=1e-7)


def test_a_custom_negative_binomial_agrees_with_statsmodels():
    data = rich_table(NEGATIVE_BINOMIAL)
    fit = jg.fit(FORMULA, data, NEGATIVE_BINOMIAL, offset="o")
    want = smf.negativebinomial(FORMULA, data, offset=data.o).fit(
        method="newton", start_params=[1.5, 0, 0, 0, 0, 0.7], disp=0
    )
    shared = want.params.index[:-1]
    np.testing.assert_allclose([fit.coef[shared], fit.se[shared]], [want.params[shared], want.bse[shared]], 1e-6)
    np.testing.assert_allclose([np.exp(-fit.coef["size: Intercept"]), fit.loglik], [want.params["alpha"], want.llf])
    np.testing.assert_allclose(fit.predict(), want.predict(), 1e-6)
    assert list(fit.predict(kind="link")) == ["mean", "size"]


def test_each_custom_predictor_has_its_own_formula():
    normal = jg.Custom(lambda eta, y: jax.scipy.stats.norm.logpdf(y, eta[0], jnp.exp(eta[1])), ["mean", "scale"])
    data = rich_table(jg.Gaussian()).assign(y=lambda d: 1000 * d.y)
    fit = jg.fit("y ~ g", data, normal, formulas={"scale": "~ 0 + g"})
    groups = data.groupby("g").y
    np.testing.assert_allclose(fit.coef.filter(like="scale: g"), np.log(groups.std(ddof=0)), 1e-7)
    np.testing.assert_allclose(fit.predict(kind="link")["mean"], groups.transform("mean"), 1e-7)
    with pytest.raises(jg.DataError, match="mean="):
        fit.predict()


def test_a_custom_likelihood_may_be_undefined_where_there_are_no_rows():
    lognormal = jg.Custom(lambda eta, y: -((jnp.log(y) - eta[0]) ** 2) / 2)
    data = rich_table(jg.Gaussian()).assign(y=lambda d: np.exp(d.y).where(d.index > 3))
    got = jg.fit_arrays(data[["x"]], data.y, lognormal)
    np.testing.assert_allclose(got.coef, jg.fit("np.log(y) ~ x", data, "gaussian").coef)


def test_a_custom_fit_that_diverges_or_is_not_identified_raises():
    underdispersed = pd.DataFrame({"y": [2, 3, 4] * 20})
    with pytest.raises(jg.ConvergenceError, match="no finite maximum"):
        jg.fit("y ~ 1", underdispersed, NEGATIVE_BINOMIAL)
    with pytest.raises(jg.ConvergenceError):
        jg.fit("y ~ 1", underdispersed, jg.Custom(lambda eta, y: -((y - eta[0] - eta[1] / 3) ** 2), ["a", "b"]))


@pytest.mark.parametrize(
    ("loglik", "message"),
    [
        (lambda eta, y: -((y - eta[1]) ** 2), "more predictors than names"),
        (lambda eta, y: stats.norm.logpdf(y, eta[0]), "JAX function"),
        (lambda eta, y: eta[0] if y > 0 else 0.0, "jnp.where"),
        (lambda eta, y: jnp.array([eta[0], y]), "one number"),
        (lambda eta, y: jnp.log(eta[0] - y), "not finite at the starting"),
    ],
)
def test_a_faulty_custom_likelihood_is_explained(loglik, message):
    with pytest.raises(jg.DataError, match=message):
        jg.fit("y ~ 1", {"y": [1, 2, 4]}, jg.Custom(loglik))


@pytest.mark.parametrize("kind", [jg.Bernoulli, jg.Cumulative, jg.AdjacentCategory, jg.ContinuationRatio])
def test_a_users_link_gives_the_fit_of_the_same_distribution(kind):
    link = jg.Link(jax.scipy.stats.norm.logcdf, lambda z: jax.scipy.stats.norm.logcdf(-z))
    data = rich_table(kind())
    assert_same_fit(jg.fit(FORMULA, data, kind(link)), jg.fit(FORMULA, data, kind("probit")))
    with quiet():
        assert jg.fit(FORMULA, data.assign(y=data.y * (data.g != "c")), kind(link)).coef["g[T.c]"] == -np.inf


@pytest.mark.parametrize("tails", [(jax.nn.sigmoid, jax.nn.sigmoid), (stats.norm.logcdf, stats.norm.logsf)])
def test_a_link_that_is_no_distribution_is_refused(tails):
    with pytest.raises(jg.DataError, match="log_cdf and log_sf"):
        jg.Bernoulli(jg.Link(*tails))


def test_a_function_that_reads_a_changed_variable_is_compiled_again():
    data, settings = rich_table(jg.Bernoulli()), {"scale": 1.0}
    family = jg.Custom(lambda eta, y: -((y - settings["scale"] * eta[0]) ** 2))
    link = jg.Link(*(lambda z, sign=sign: jax.nn.log_sigmoid(sign * settings["scale"] * z) for sign in (1, -1)))
    for each in (family, jg.Bernoulli(link)):
        settings["scale"] = 1.0
        before = jg.fit("y ~ x", data, each).coef
        settings["scale"] = 2.0
        np.testing.assert_allclose(jg.fit("y ~ x", data, each).coef, before / 2, 1e-7)
