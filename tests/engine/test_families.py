"""The families for counts, amounts, shares and risks: against statsmodels, SciPy and mpmath, and at their edges."""

import jax
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, special, stats

import jaxglm as jg
from tests.support import quiet

LOG, FORMULA = sm.families.links.Log(), "y ~ x + g"
WITH_DISPERSION = {
    "gamma": (jg.Gamma(), sm.families.Gamma(LOG)),
    "tweedie": (jg.Tweedie(1.5), sm.families.Tweedie(LOG, 1.5)),
    "quasipoisson": (jg.Poisson(quasi=True), sm.families.Poisson()),
    "gaussian-log": (jg.Gaussian("log"), sm.families.Gaussian(LOG)),
}
WITH_DISTRIBUTION = {
    "gamma": jg.Gamma(),
    "tweedie": jg.Tweedie(1.5),
    "negative-binomial": jg.NegativeBinomial(),
    "beta": jg.Beta(),
    "zero-inflated": jg.ZeroInflated(),
}


def over(cases):
    """Tests of one family run in one process, where they share its compiled programs."""
    named = [pytest.param(case, id=name, marks=pytest.mark.xdist_group(name)) for name, case in cases.items()]
    return pytest.mark.parametrize("case", named)


def table(family, n=400, seed=0):
    """y follows the family, given x and the factor g. w is a weight or an exposure, of no effect."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abc"), n), "w": rng.uniform(0.5, 3, n)})
    mean = np.exp(1 + 0.4 * data.x + 0.3 * (data.g == "b")).to_numpy()
    draws = {
        jg.Gamma: rng.gamma(2, mean / 2),
        jg.Gaussian: rng.normal(mean),
        jg.Tweedie: rng.gamma(rng.poisson(mean**0.5), mean**0.5),
        jg.Beta: rng.beta(8 * mean / (4 + mean), 8 * 4 / (4 + mean)),
        jg.ZeroInflated: rng.poisson(mean) * (rng.random(n) > 0.3),
    }
    return data.assign(y=draws.get(type(family), rng.poisson(rng.gamma(2, mean / 2))))


def even_counts(n=400):
    """Binomial counts, which have less variance and fewer zeros than Poisson ones."""
    data = table(jg.Poisson(), n)
    return data.assign(y=np.random.default_rng(1).binomial(6, special.expit(0.3 * data.x - 0.5)))


@pytest.mark.filterwarnings("ignore:.*link function")
@over(WITH_DISPERSION)
def test_estimates_tests_and_intervals_allow_for_the_dispersion(case):
    family, peer = case
    data = table(family)

    def theirs(formula, offset=0):
        return smf.glm(formula, data, family=peer, var_weights=data.w, offset=offset + 0 * data.w).fit(
            scale="X2",
            tol=1e-13,
            start_params=None
            if family != jg.Gaussian("log")
            else [1] + [0] * formula.count("x") + [0, 0] * formula.count("g"),
        )

    fit, want = jg.fit(FORMULA, data, family, precision_weights="w", cov="expected"), theirs(FORMULA)
    np.testing.assert_allclose(fit.coef[want.params.index], want.params, atol=1e-6)
    np.testing.assert_allclose(fit.se[want.params.index], want.bse, rtol=1e-5)
    np.testing.assert_allclose([fit.dispersion, fit.deviance, fit.df_test], [want.scale, want.deviance, 396], rtol=1e-6)
    np.testing.assert_allclose(jg.residuals(fit, "pearson"), want.resid_pearson, atol=1e-5)
    np.testing.assert_allclose(jg.residuals(fit), want.resid_deviance, atol=1e-5)

    statistic = (theirs("y ~ x").deviance - want.deviance) / want.scale
    smaller = jg.fit("y ~ x", data, family, precision_weights="w")
    for test in (jg.drop1(fit).loc["g"], jg.anova(smaller, fit).iloc[1]):
        np.testing.assert_allclose([test.statistic, test.p_value], [statistic, stats.f.sf(statistic / 2, 2, 396)], 1e-5)
    for limit in jg.confint(fit).loc["x"]:
        rise = (theirs("y ~ g", limit * data.x).deviance - want.deviance) / want.scale
        assert rise == pytest.approx(stats.f.isf(0.05, 1, 396), rel=1e-4)
    with pytest.raises(jg.DataError, match="step needs an AIC"):
        jg.step(fit if family != jg.Gaussian("log") else jg.fit(FORMULA, table(jg.Tweedie(1.5)), jg.Tweedie(1.5)))


def test_likelihoods_with_a_dispersion_are_those_of_scipy():
    data = table(jg.Gamma())
    fit = jg.fit(FORMULA, data, "gamma")
    shape = fit.nobs / fit.deviance
    assert fit.loglik == pytest.approx(stats.gamma.logpdf(data.y, shape, scale=fit.predict() / shape).sum(), rel=1e-10)
    weighted = jg.fit(FORMULA, data, "gaussian", precision_weights="w")
    assert weighted.loglik == pytest.approx(smf.wls(FORMULA, data, weights=data.w).fit().llf, rel=1e-10)


def test_a_quasi_binomial_has_a_term_for_each_row_of_counts():
    data = table(jg.Poisson(), 40).assign(rest=lambda data: np.rint(3 * data.w))
    fit, plain = (jg.fit("y + rest ~ x", data, family) for family in ("quasibinomial", "bernoulli"))
    trials, chance = data.y + data.rest, plain.predict(data)
    dispersion = ((data.y - trials * chance) ** 2 / (trials * chance * (1 - chance))).sum() / 38
    np.testing.assert_allclose(fit.se, plain.se * dispersion**0.5)
    assert fit.df_test == 38
    assert np.isnan(fit.aic)
    assert jg.drop1(fit).statistic["x"] == pytest.approx(jg.drop1(plain).statistic["x"] / dispersion)


@over(WITH_DISTRIBUTION)
def test_residuals_draws_batches_and_files_agree_with_the_fit(case, tmp_path):
    data = table(case)
    fit = jg.fit(FORMULA, data, case)
    assert stats.kstest(jg.residuals(fit, "quantile", seed=0), "norm").pvalue > 0.01
    draws = jg.simulate(fit, 200, seed=0).to_numpy()
    spread = jg.residuals(fit, "response") / jg.residuals(fit, "pearson") * fit.dispersion**0.5
    standardised = (draws.T - fit.predict().to_numpy()) / spread.to_numpy()
    np.testing.assert_allclose([standardised.mean(), standardised.var()], [0, 1], atol=0.04)
    assert (np.sign(jg.residuals(fit)) == np.sign(data.y - fit.predict())).all()

    fit.save(tmp_path / "fit.json")
    loaded = jg.load(tmp_path / "fit.json")
    assert loaded.family == case
    assert loaded.summary() == fit.summary()
    np.testing.assert_allclose(loaded.predict(data), fit.predict())

    fits = jg.fit_outcomes("~ x + g", data, case, ["y"])
    np.testing.assert_allclose([fits.coef.iloc[0], fits.se.iloc[0]], [fit.coef, fit.se], rtol=1e-4)
    fits.save(tmp_path / "fits.json")
    assert jg.load(tmp_path / "fits.json")["y"].dispersion == pytest.approx(fit.dispersion)


def negative_binomial(y, log_mean, log_size):
    mean, size = mp.exp(log_mean), mp.exp(log_size)
    ways = mp.loggamma(y + size) - mp.loggamma(size) - mp.loggamma(y + 1)
    return ways + size * log_size + y * log_mean - (y + size) * mp.log(size + mean)


def zero_inflated(y, log_mean, odds):
    poisson = mp.exp(y * log_mean - mp.exp(log_mean) - mp.loggamma(y + 1))
    return mp.log((poisson + (y == 0) * mp.exp(odds)) / (1 + mp.exp(odds)))


def beta(y, odds, log_precision):
    first, second = (mp.exp(log_precision) / (1 + mp.exp(side)) for side in (-odds, odds))
    ways = mp.loggamma(first + second) - mp.loggamma(first) - mp.loggamma(second)
    return ways + (first - 1) * mp.log(y) + (second - 1) * mp.log(1 - mp.mpf(y))


@pytest.mark.parametrize(
    ("family", "exact", "responses"),
    [
        (jg.NegativeBinomial(), negative_binomial, [0, 3, 5000]),
        (jg.ZeroInflated(), zero_inflated, [0, 3]),
        (jg.Beta(), beta, [1e-12, 0.3, 1 - 1e-9]),
    ],
)
def test_the_likelihood_and_its_derivatives_are_accurate_in_the_tails(family, exact, responses):
    points = [(y, first, second) for y in responses for first in (-25, 0.5, 12) for second in (-20, -1, 4, 30)]

    def row(z, y):
        return (family.relative_loglik(z[:, None], y[None]) + family.saturated_loglik(y[None]))[0]

    with jax.enable_x64(True), mp.workdps(90):
        values = np.array(points, float)
        every = jax.jit(jax.vmap(lambda z, y: (row(z, y), jax.grad(row)(z, y), jax.hessian(row)(z, y).diagonal())))
        got = np.column_stack(every(values[:, 1:], values[:, 0]))
        orders = [(0, 0), (1, 0), (0, 1), (2, 0), (0, 2)]
        want = [[mp.diff(lambda *z, y=y: exact(y, *z), z, order) for order in orders] for y, *z in points]
    np.testing.assert_allclose(got, np.array(want, float), rtol=1e-7, atol=1e-11)


@pytest.mark.parametrize("family", [jg.NegativeBinomial(), jg.ZeroInflated(), jg.ZeroInflated("negative_binomial")])
def test_with_no_extra_variance_or_zeros_the_fit_is_the_poissons(family, tmp_path):
    data = even_counts()
    fit, poisson = jg.fit(FORMULA, data, family), jg.fit(FORMULA, data, "poisson")
    assert fit.status == "ok"
    assert fit.loglik == pytest.approx(poisson.loglik, abs=1e-8)
    assert (
        fit.coef.drop(poisson.coef.index).to_dict().items()
        <= {"size: Intercept": np.inf, "zero: Intercept": -np.inf}.items()
    )
    np.testing.assert_allclose(fit.tidy().loc[poisson.coef.index], poisson.tidy(), rtol=1e-5)
    assert np.isinf(fit.predict(kind="link").iloc[:, 1:]).all(axis=None)
    np.testing.assert_allclose(jg.residuals(fit, "quantile", 0), jg.residuals(poisson, "quantile", 0), atol=1e-6)
    np.testing.assert_allclose(jg.drop1(fit).statistic, jg.drop1(poisson).statistic, atol=1e-5)
    fit.save(tmp_path / "fit.json")
    np.testing.assert_allclose(jg.load(tmp_path / "fit.json").predict(data), poisson.predict())


@pytest.mark.xdist_group("negative-binomial")
def test_a_negative_binomial_is_tested_against_its_poisson_on_the_boundary():
    for data in (table(jg.Poisson()), even_counts()):
        small, large = (jg.fit(FORMULA, data, family) for family in ("poisson", "negative_binomial"))
        statistic = 2 * (large.loglik - small.loglik)
        want = stats.chi2.sf(statistic, 1) / 2 if statistic > 1e-6 else 1
        assert jg.anova(small, large).p_value[1] == pytest.approx(want, rel=1e-6, abs=0)
    low, high = jg.confint(large).loc["size: Intercept"]
    known = jg.fit(FORMULA, data, jg.NegativeBinomial(np.exp(low)))
    assert high == np.inf
    assert 2 * (large.loglik - known.loglik) == pytest.approx(stats.chi2.isf(0.05, 1), rel=1e-3)
    np.testing.assert_allclose(jg.score_test(large, "w"), jg.score_test(small, "w"), rtol=1e-6)
    fits = jg.fit_outcomes("~ x + g", data, "negative_binomial", ["y"])
    np.testing.assert_allclose(fits.coef.iloc[0], large.coef, atol=1e-6)
    np.testing.assert_allclose(np.ravel(fits.predict(data)), small.predict())


@over({name: WITH_DISTRIBUTION[name] for name in ("tweedie", "negative-binomial", "zero-inflated")})
def test_a_level_of_zeros_is_separation(case):
    data = table(case).assign(y=lambda data: data.y.where(data.g != "c", 0))
    with pytest.warns(jg.FitWarning, match=r"Separation.*g\[T.c\]"):
        fit = jg.fit(FORMULA, data, case)
    rest = jg.fit(FORMULA, data[data.g != "c"], case)
    assert fit.coef["g[T.c]"] == -np.inf
    assert (fit.predict()[data.g == "c"] == 0).all()
    np.testing.assert_allclose(fit.coef[rest.coef.index], rest.coef, atol=1e-6)


@pytest.mark.parametrize("link", ["log", "identity"])
def test_a_maximum_on_the_boundary_is_found(link, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(0, 1, 400), "o": rng.uniform(0, 0.1 if link == "identity" else 2, 400)})
    data["y"] = rng.random(400) < 0.2 + 1.2 * data.x
    with pytest.warns(jg.FitWarning, match="Boundary"):
        fit = jg.fit("y ~ x", data, jg.Bernoulli(link), offset="o")
    X, mean = np.column_stack([np.ones(400), data.x]), np.exp if link == "log" else np.asarray
    lowest, highest = (-np.inf, 0) if link == "log" else (0, 1)
    want = optimize.minimize(
        lambda coef: -stats.bernoulli.logpmf(data.y, mean(X @ coef + data.o).clip(1e-12, 1 - 1e-12)).sum(),
        [-3, 0] if link == "log" else [0.5, 0],
        constraints=optimize.LinearConstraint(X, lowest - data.o, highest - data.o),
        method="SLSQP",
        tol=1e-12,
    )
    np.testing.assert_allclose(fit.coef, want.x, atol=1e-5)
    assert fit.se.isna().all()
    assert fit.predict().between(0, 1).all()
    assert fit.predict().max() > 1 - 1e-6
    fit.save(tmp_path / "fit.json")
    assert fit.status == jg.load(tmp_path / "fit.json").status == "boundary"


def test_a_risk_ratio_is_a_ratio_of_shares_and_a_level_without_events_is_separation():
    data = table(jg.Poisson()).assign(y=lambda data: (data.y > 1) & (data.g != "c"))
    with quiet():
        fit, shares = jg.fit("y ~ g", data, jg.Bernoulli("log")), data.groupby("g").y.mean()
    assert fit.status == "separation"
    np.testing.assert_allclose(np.exp(fit.slopes), shares[["b", "c"]] / shares["a"])


def test_an_exposure_is_the_exponential_of_an_offset(tmp_path):
    data = table(jg.Poisson())
    want = jg.fit(FORMULA, data, "poisson", offset=np.log(data.w))
    jg.fit(FORMULA, data, "poisson", exposure="w").save(tmp_path / "fit.json")
    np.testing.assert_allclose(jg.load(tmp_path / "fit.json").predict(data), want.predict())


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("gamma", {}, r"positive numbers.*holds 0\.0.*Tweedie"),
        ("beta", {}, "strictly between 0 and 1.*Bernoulli"),
        (jg.Tweedie(3), {}, "power under 2"),
        ("poisson", {"exposure": "x"}, "exposure 'x' must be positive"),
        ("gaussian", {"exposure": "w"}, "needs a log link"),
        ("poisson", {"precision_weights": "w"}, "use exposure"),
        ("negative_binomial", {"dispersion": "pearson"}, "for Poisson and Bernoulli"),
        ("negative_binomial", {"cov": "expected"}, "expected information is unknown"),
    ],
)
def test_what_does_not_suit_a_family_is_refused(family, options, message):
    with pytest.raises(jg.DataError, match=message):
        jg.fit(FORMULA, table(jg.Poisson()), family, **options)
