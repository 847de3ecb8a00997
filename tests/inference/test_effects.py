"""Contrasts, marginal effects, intervals for predictions, residuals and other diagnostics."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import interpolate, stats
from statsmodels.stats.outliers_influence import variance_inflation_factor

import jaxglm as jg
from tests.support import MIXED, VARIANTS, gradient, over, over_variants, probs_by_name, quiet, rich_table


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
    assert_delta(effects.loc["x"].drop(columns="effect") * 1e-3, change({"x": data.x + 5e-4}, {"x": data.x - 5e-4}))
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


def mean_prediction(fit, data, weights=None):
    return np.average(pd.DataFrame(fit.predict(data, "probs" if fit.levels else "response")), 0, weights)


@over_variants({name: VARIANTS[name] for name in ("trend-scale", "symmetric-free", "poisson", "custom", "survey")})
def test_effects_are_changes_in_the_mean_prediction(family, options):
    data = rich_table(family).assign(z=lambda d: (d.z > 1) * 1.0)
    fit = jg.fit("y ~ x + z + g + o", data, family, **options)
    weights, effects = data.s if "sampling_weights" in options else None, jg.marginal_effects(fit)
    for name, kind, high, low, width in [
        ("x", "slope", data.x + 1e-5, data.x - 1e-5, 2e-5),
        ("o", "slope", data.o + 1e-5, data.o - 1e-5, 2e-5),
        ("z", "difference", 1, 0, 1),
        ("g[T.c]", "difference", "c", "a", 1),
    ]:
        after, before = (mean_prediction(fit, data.assign(**{name[0]: value}), weights) for value in (high, low))
        np.testing.assert_allclose(effects.estimate[name], (after - before) / width, 1e-6, 1e-9)
        assert set(effects.effect[name]) == {kind}


def test_a_zero_one_column_gives_the_risk_difference():
    arm, y = np.repeat([0, 1], [50, 200]), np.r_[np.arange(50) < 5, np.arange(200) < 150]
    for fit in (jg.fit("y ~ arm", {"y": y, "arm": arm}, "bernoulli"), jg.fit_arrays(arm, y, "bernoulli")):
        found = jg.marginal_effects(fit).iloc[-1]
        assert (found.estimate, found.std_error) == pytest.approx((0.65, np.sqrt(0.09 / 50 + 0.1875 / 200)))


@pytest.mark.parametrize("term", ["C(g, Treatment('c'))", "C(g, levels=['c', 'a', 'b'])", "C(g, contr.SAS)"])
def test_differences_are_from_the_reference_of_the_formula(term):
    data = rich_table(jg.Gaussian())
    effects, means = jg.marginal_effects(jg.fit(f"y ~ {term}", data, "gaussian")), data.groupby("g").y.mean()
    assert effects.estimate.droplevel("level").to_dict() == pytest.approx(
        {f"g[T.{label}]": means[label] - means["c"] for label in "ab"}
    )


@pytest.mark.parametrize(
    ("term", "make", "derivative"),
    [
        ("v", lambda x: x, np.ones_like),
        ("log(v)", lambda x: np.exp(8 * x), lambda v: 1 / v),
        ("log(1 - v)", lambda x: 1 - np.exp(3 * (x - 4)), lambda v: 1 / (v - 1)),
        ("sqrt(v)", lambda x: np.exp(5 * x), lambda v: 0.5 / np.sqrt(v)),
        ("I(v ** 2)", lambda x: np.exp(4 * x), lambda v: 2 * v),
        ("I(v ** 1.5)", lambda x: np.round(x**2), lambda v: 1.5 * np.sqrt(v)),
        ("center(v)", lambda x: 1.7e9 + x, np.ones_like),
        ("np.maximum(v, 0)", lambda x: x, lambda v: v > 0),
    ],
)
def test_slopes_are_derivatives_at_any_magnitude(term, make, derivative):
    data = rich_table(jg.Gaussian()).assign(v=lambda d: make(d.x), y=lambda d: d.y + 1.7e9)
    fit = jg.fit(f"y ~ {term}", data, "gaussian")
    found, factor = jg.marginal_effects(fit).iloc[0], np.mean(derivative(data.v))
    want = fit.coef.iloc[1] * factor, fit.se.iloc[1] * abs(factor)
    np.testing.assert_allclose([found.estimate, found.std_error], want, 1e-7)


def test_the_slope_of_a_spline_agrees_with_scipy():
    data = rich_table(jg.Gaussian())
    fit = jg.fit("y ~ bs(x, knots=[-1, 0.5])", data, "gaussian")
    knots = np.r_[[data.x.min()] * 4, -1, 0.5, [data.x.max()] * 4]
    want = interpolate.BSpline(knots, np.r_[0, fit.slopes], 3)(data.x, nu=1).mean()
    assert jg.marginal_effects(fit).estimate.item() == pytest.approx(want, 1e-9)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("I(w > 2)", r"I\(w > 2\) jumps"),
        ("w + I(w > 1.5):z", r"I\(w > 1.5\):z jumps"),
        ("I(x + 0.001 * (x > 1))", "jumps"),
        ("I(x > z)", "jumps"),
        ("np.floor(x)", "jumps"),
        ("C(x > 0)", "jumps"),
        ("sqrt(c)", r"sqrt\(c\) is infinitely steep at c = 0"),
        ("exp(sqrt(w - 1))", "infinitely steep at w = 1"),
    ],
)
def test_a_term_without_a_slope_is_refused_by_name(terms, message):
    with pytest.raises(jg.DataError, match=message):
        jg.marginal_effects(jg.fit(f"y ~ {terms}", rich_table(jg.Gaussian()), "gaussian"))


def test_effects_allow_for_terms_that_read_missing_or_other_rows():
    data = rich_table(jg.Gaussian())
    data = data.assign(arm=data.c % 2, s=data.s.where(data.c > 3))
    fit = jg.fit("y ~ arm + s.fillna(1) + z:x.shift()", data, "gaussian")
    want = fit.slopes * [1, 1, data.x.shift().mean()]
    np.testing.assert_allclose(jg.marginal_effects(fit, ["arm", "z"]).estimate, want.iloc[[0, 2]])
    assert jg.grid(fit).s.item() == pytest.approx(data.s[1:].mean())
    with pytest.raises(jg.DataError, match="depends on other rows"):
        jg.marginal_effects(fit, "x")


def test_an_effect_that_rests_on_an_aliased_coefficient_is_nan():
    with quiet():
        fit = jg.fit("y ~ x + u + z + I(2 * z)", rich_table(jg.Gaussian()).eval("u = 3 * x"), "gaussian")
    with pytest.warns(jg.FitWarning, match="'x', 'u' is NaN"):
        np.testing.assert_allclose(jg.marginal_effects(fit).estimate, [np.nan, np.nan, fit.coef["z"]])


@over_variants(
    {family.title: (family, {}) for family in [*MIXED, jg.Poisson()]} | {"free": (MIXED[-1], {"nonparallel": True})}
)
def test_a_site_without_events_leaves_the_others_their_effects_and_intervals(family, options):
    data = rich_table(family).assign(y=lambda d: d.y * (d.g != "c"))
    rest = data[data.g != "c"]
    with quiet():
        fit, without = (jg.fit("y ~ x + z + g", rows, family, **options) for rows in (data, rest))
    assert fit.status == "separation"
    found, want = (jg.marginal_effects(one, "x")[["estimate", "std_error"]] for one in (fit, without))
    np.testing.assert_allclose(found, want * len(rest) / len(data), 1e-5)
    np.testing.assert_allclose(jg.predict_interval(fit, rest[:5]), jg.predict_interval(without, rest[:5]), 1e-5)
    inside = data[data.x.abs().lt(1) & data.z.between(0, 2)][:1].assign(g="c")
    pinned = jg.predict_interval(fit, inside)
    np.testing.assert_allclose(pinned.estimate, mean_prediction(fit, inside))
    assert pinned.drop(columns="estimate").isna().all(axis=None)
    effects = jg.marginal_effects(fit, "g").estimate
    for label in "bc":
        change = mean_prediction(fit, data.assign(g=label)) - mean_prediction(fit, data.assign(g="a"))
        np.testing.assert_allclose(effects[f"g[T.{label}]"], change, 1e-7)


def test_the_slope_of_a_separating_variable_is_not_finite():
    with quiet():
        tied, apart = (
            jg.marginal_effects(jg.fit("y ~ x", {"x": x, "y": [0, 0, 0, 1, 1, 1]}, "bernoulli"))
            for x in ([1, 2, 3, 3, 4, 5], [1, 2, 3, 4, 5, 6])
        )
    assert tied.estimate.tolist() == [-np.inf, np.inf]
    assert np.isnan([*apart.estimate, *apart.std_error, *tied.std_error]).all()


@pytest.mark.parametrize("family", [jg.Gaussian(), jg.Bernoulli(), jg.Cumulative()], ids=str)
def test_what_rests_on_one_cluster_has_no_error(family):
    data = rich_table(family).eval("c = c % 8").assign(first=lambda d: 1 * (d.c == 0))
    fit = jg.fit("y ~ x + first", data, family, cluster="c")
    with pytest.warns(jg.FitWarning, match="single cluster"):
        errors = jg.marginal_effects(fit).std_error
    assert errors["first"].isna().all()
    # The slope of a middle level is near zero, and so may itself rest on that cluster.
    assert errors["x"].iloc[[0, -1]].notna().all()
    with pytest.warns(jg.FitWarning, match="single cluster"):
        found = jg.predict_interval(fit, {"x": [0, 0], "first": [0, 1]})
    assert found.loc[0].notna().all(axis=None)
    assert found.loc[1].drop(columns="estimate").isna().all(axis=None)


@pytest.mark.parametrize("case", ["healthy", "collinear", "aliased", "separated"])
def test_a_matrix_has_the_effects_of_the_same_table(case):
    data = rich_table(jg.Bernoulli()).assign(w=lambda d: d.w * (d.c > 0))
    third = {"collinear": data.x + 1e-5 * data.z, "aliased": 3 * data.x}.get(case, data.w > 1)
    # The second column holds only 0 and 1 in the rows that have any weight.
    X = pd.DataFrame({"x0": data.x, "x1": np.where(data.w > 0, data.g == "c", 7), "x2": 2.0 * third})
    y = data.y * (data.g != "c") if case == "separated" else data.y
    with quiet():
        found = jg.marginal_effects(jg.fit_arrays(X, y, "bernoulli", weights=data.w))
        want = jg.marginal_effects(jg.fit("y ~ x0 + x1 + x2", X.assign(y=y), "bernoulli", weights=data.w))
    assert found.effect[::2].tolist() == ["slope", "difference", "slope"]
    assert found.estimate.isna().any() == (case == "aliased")
    pd.testing.assert_frame_equal(found, want, rtol=1e-6)


@over_variants(
    {name: VARIANTS[name] for name in ("partial", "poisson", "expected")} | {"cumulative": (jg.Cumulative(), {})}
)
def test_an_accelerator_keeps_the_matrix_and_gives_the_same_answers(family, options, monkeypatch):
    data = rich_table(family).assign(w=lambda d: d.w * (d.c > 0))
    X, plain = np.column_stack([data.x, data.z, data.g == "b"]), {"weights": data.w, "offset": data.o}

    def fits():
        return jg.fit("y ~ x + z + g", data, family, weights="w", **options), jg.fit_arrays(X, data.y, family, **plain)

    def answers(fit):
        kinds = "response", "pearson", "deviance", "quantile"
        return [jg.marginal_effects(fit).iloc[:, :2], *(jg.residuals(fit, kind, seed=0) for kind in kinds)]

    want = [answers(fit) for fit in fits()]
    monkeypatch.setattr("jaxglm.core.backend.HOST_PLATFORMS", set())
    resident = fits()
    for reader in ("take", "on_host"):
        monkeypatch.delattr(f"jaxglm.engine.matrix.TiledMatrix.{reader}")
    for fit, wanted in zip(resident, want, strict=True):
        for found, answer in zip(answers(fit), wanted, strict=True):
            np.testing.assert_allclose(found, answer, 1e-6, 1e-9)


def test_a_grid_holds_a_filled_in_factor_at_its_commonest_level():
    data = rich_table(jg.Gaussian()).assign(g=lambda d: d.g.where(d.c > 3))
    fit = jg.fit("y ~ x + {g.fillna('none')}", data, "gaussian")
    assert jg.grid(fit).g.item() in data.g.mode().tolist()
    assert jg.grid(fit, {"g": None}).g.tolist() == ["a", "b", "c"]


def test_row_tools_hold_no_table_of_rows_by_levels(monkeypatch):
    data = rich_table(jg.Cumulative())
    fit = jg.fit("y ~ x + z", data, "cumulative")
    want = jg.residuals(fit, "quantile", 0), jg.simulate(fit, seed=0)
    monkeypatch.setattr("jaxglm.engine.predicted._BLOCK_VALUES", 1000)
    pd.testing.assert_frame_equal(jg.simulate(fit, seed=0), want[1])
    monkeypatch.setattr("jaxglm.inference.sampler.fits_in_memory", lambda n_bytes: n_bytes < 8 * 4 * len(data))
    pd.testing.assert_series_equal(jg.residuals(fit, "quantile", 0), want[0])
    for tool in (lambda: jg.residuals(fit, "pearson"), lambda: jg.simulate(fit)):
        with pytest.raises(jg.DataError, match="500 by 4 values"):
            tool()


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
