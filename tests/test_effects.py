"""Contrasts, marginal effects, intervals for predictions, residuals and other diagnostics."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.outliers_influence import variance_inflation_factor

import jaxglm as jg
from tests.support import MIXED, gradient, over, probs_by_name, quiet, rich_table


def test_a_contrast_is_the_coefficient_of_a_recoded_model():
    data = rich_table(jg.Bernoulli())
    fit, recoded = (jg.fit(f"y ~ x * {g}", data, "bernoulli", cluster="c") for g in ("g", "C(g, Treatment('b'))"))
    row = np.isin(fit.coef.index, ["x", "x:g[T.b]"])
    for written in ("x + x:g[T.b]", "(2e0*x+`x:g[T.b]` *2)/2", "-x:g[T.b] * (0-1) + x", {"x": 1, "x:g[T.b]": 1}, row):
        np.testing.assert_allclose(
            jg.contrast(fit, written, exponentiate=True).iloc[0], recoded.tidy(exponentiate=True).loc["x"], 1e-7
        )


def test_wald_tests_agree_with_statsmodels():
    data = rich_table(jg.Poisson())
    fit, other = jg.fit("y ~ g + x + z", data, "poisson"), smf.poisson("y ~ g + x + z", data).fit(disp=0)
    for ours, theirs in [("x = -z, g[T.b] = 0.1", None), ("x = z = 0, x + z", "x, z"), ("g", "g[T.b], g[T.c]")]:
        want = other.wald_test(theirs or ours, scalar=True)
        np.testing.assert_allclose(jg.wald_test(fit, ours).iloc[0], [want.statistic, 2, want.pvalue], 1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("xx = 0", "no coefficient 'xx'.*'x'"),
        ("x * z", "linear"),
        ("x = 1, x = 2", "contradict"),
        ("x - x", "not a finite"),
        ("g[T.a]", "no coefficient"),
        ("0|5", "no coefficient"),
        ("", "not a finite"),
        ([1, 2], "matrix"),
    ],
)
def test_a_hypothesis_that_cannot_be_read_is_explained(text, message):
    with pytest.raises(jg.DataError, match=message):
        jg.wald_test(jg.fit("y ~ x + z + g", rich_table(jg.Cumulative()), "cumulative"), text)


def test_a_contrast_can_be_finite_under_separation():
    cells = pd.DataFrame({"g": list("abc"), "yes": [0, 3, 5], "no": [4, 6, 2]})
    with quiet():
        found = jg.contrast(jg.fit("yes + no ~ g", cells, "bernoulli"), ["g[T.c] - g[T.b]", "g[T.c]"])
    np.testing.assert_allclose(
        found.iloc[:, :2], [[np.log(5), np.sqrt(1 / 3 + 1 / 6 + 1 / 5 + 1 / 2)], [np.inf, np.nan]], 1e-7
    )


@pytest.mark.parametrize("options", [{"nonparallel": ["z"]}, {"scale": "~ x + g", "cov": "sandwich"}], ids=str)
def test_effects_and_intervals_follow_the_delta_method(options):
    data = rich_table(jg.Cumulative())
    fit = jg.fit("y ~ x + z + g", data, "cumulative", weights="w", **options)

    def assert_delta(found, function):
        slopes = gradient(function, fit.coef)
        np.testing.assert_allclose(
            [found.estimate, found.std_error],
            [function(fit.coef), np.diag(slopes @ fit.cov @ slopes.T) ** 0.5],
            1e-5,
            1e-8,
        )

    def change(after, before):
        return lambda c: np.average(
            probs_by_name(fit, data.assign(**after), c) - probs_by_name(fit, data.assign(**before), c), 0, data.w
        )

    effects = jg.marginal_effects(fit)
    assert effects.index.unique("variable").tolist() == ["x", "z", "g[T.b]", "g[T.c]"]
    assert_delta(effects.loc["x"] * 1e-3, change({"x": data.x + 5e-4}, {"x": data.x - 5e-4}))
    assert_delta(effects.loc["g[T.c]"], change({"g": "c"}, {"g": "a"}))
    assert_delta(jg.predict_interval(fit, data[:3]), lambda c: probs_by_name(fit, data[:3], c).ravel())


def test_slopes_go_through_transforms_and_interactions():
    data = rich_table(jg.Gaussian()).assign(u=lambda d: np.exp(2 * d.o), k=lambda d: d.w, b=lambda d: d.x > 0)
    fit = jg.fit("y ~ log(u) * z + I(z**2) + bs(x, 5) + C(k) + b", data, "gaussian")
    coef, effects = fit.coef, jg.marginal_effects(fit).estimate.droplevel("level")
    assert effects["u"] == pytest.approx(((coef["log(u)"] + coef["log(u):z"] * data.z) / data.u).mean(), 1e-6)
    assert effects["z"] == pytest.approx(
        (coef["z"] + 2 * coef["I(z ** 2)"] * data.z + coef["log(u):z"] * np.log(data.u)).mean(), 1e-6
    )
    np.testing.assert_allclose(effects[["k[T.3]", "b[T.True]"]], coef[["C(k)[T.3]", "b"]])
    with pytest.raises(jg.DataError, match="jumps"):
        jg.marginal_effects(jg.fit("y ~ I(w > 2)", data, "gaussian"))


@pytest.mark.parametrize(
    ("family", "theirs"),
    [(jg.Bernoulli(), sm.families.Binomial()), (jg.Poisson(), sm.families.Poisson())],
    ids=["Bernoulli", "Poisson"],
)
def test_one_predictor_models_agree_with_statsmodels(family, theirs):
    data = rich_table(family)
    fit, want = jg.fit("y ~ x + z", data, family), smf.glm("y ~ x + z", data, family=theirs).fit(tol=1e-13)
    last = jg.predict_interval(fit, data).groupby("row").tail(1)
    np.testing.assert_allclose(last, want.get_prediction().summary_frame(), 1e-6)
    for kind in ("response", "pearson", "deviance"):
        np.testing.assert_allclose(jg.residuals(fit, kind), getattr(want, f"resid_{kind}"), 1e-6)
    np.testing.assert_allclose(jg.r_squared(fit)[:2], [want.pseudo_rsquared("mcf"), want.pseudo_rsquared("cs")])


@over(MIXED)
def test_limits_stay_inside_the_unit_interval(family):
    data = rich_table(family, 60)
    fit = jg.fit("y ~ x + z", data, family, reference=2 if family.slopes_per_level else None)
    new = pd.DataFrame({"x": [-1e4, -30, 0, np.nan, 30], "z": 0}, list("vwxyz"))
    found = jg.predict_interval(fit, new)
    np.testing.assert_allclose(found.estimate.unstack(), fit.predict(new, "probs"), 1e-7)
    assert found.loc["y"].isna().all(axis=None)
    assert found.drop("y").eval("0 <= conf_low <= estimate + 1e-12 and estimate - 1e-12 <= conf_high <= 1").all()


@over([*MIXED, jg.Poisson(), jg.Gaussian()])
def test_simulated_responses_have_normal_quantile_residuals(family):
    data = rich_table(family, 3000)
    first = jg.fit("y ~ x + z", data, family, reference=2 if family.slopes_per_level else None)
    fit = jg.fit(
        "y ~ x + z",
        data.assign(y=jg.simulate(first, seed=1)[0]),
        family,
        reference=2 if family.slopes_per_level else None,
    )
    assert (abs(fit.coef - first.coef) < 4 * fit.se).all()
    assert stats.kstest(jg.residuals(fit, "quantile", seed=0), "norm").pvalue > 0.01
    assert (jg.residuals(fit, "deviance") ** 2).sum() == pytest.approx(fit.deviance)


def test_residuals_and_simulations_keep_the_rows_and_labels():
    data = jg.datasets.mental().assign(life=lambda d: d.life.where(d.index != 3)).set_axis(range(140, 100, -1))
    fit = jg.fit("impairment ~ life", data, "cumulative")
    pd.testing.assert_frame_equal(
        jg.residuals(fit, "response"), pd.get_dummies(data.impairment).set_axis(fit.levels, axis=1) - fit.predict()
    )
    drawn = jg.simulate(fit, 3, seed=0)
    assert drawn.index.equals(data.index.drop(137))
    assert drawn[2].dtype == data.impairment.dtype
    assert drawn[0].equals(jg.simulate(fit, 1, seed=0)[0])


def test_goodness_of_fit_pools_patterns_and_owns_up_to_sparse_cells():
    data = rich_table(jg.Cumulative())
    fit = jg.fit("y ~ g", data, "cumulative")
    observed = pd.crosstab(data.g, data.y)
    expected = fit.predict({"g": observed.index}).to_numpy() * observed.sum(axis=1).to_numpy()[:, None]
    want = [stats.power_divergence(observed, expected, ddof=7, axis=None, lambda_=power) for power in (1, 0)]
    np.testing.assert_allclose(jg.goodness_of_fit(fit)[["statistic", "p_value"]], want)
    with pytest.warns(jg.FitWarning, match="too sparse"):
        assert jg.goodness_of_fit(jg.fit("y ~ x", data, "cumulative"))["sparse"].all()


def test_vif_is_the_classical_one_for_least_squares():
    data = rich_table(jg.Gaussian()).assign(u=lambda d: d.x + d.o)
    X = sm.add_constant(data[["x", "z", "u"]]).to_numpy()
    np.testing.assert_allclose(
        jg.vif(jg.fit("y ~ x + z + u", data, "gaussian")), [variance_inflation_factor(X, j) for j in (1, 2, 3)]
    )


@pytest.mark.parametrize(("events", "effect"), [(91, False), (92, True)])
def test_the_hauck_donner_effect_starts_where_the_wald_statistic_peaks(events, effect):
    def wald(count):
        return np.log(count / (100 - count) * 3) / np.sqrt(1 / 25 + 1 / 75 + 1 / count + 1 / (100 - count))

    assert (wald(events + 0.01) < wald(events)) == effect
    cells = {"x": [0, 1], "yes": [25, events], "no": [75, 100 - events]}
    assert jg.hauck_donner(jg.fit("yes + no ~ x", cells, "bernoulli"))["x"] == effect
