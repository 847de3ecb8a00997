"""Non-parallel slopes, structured thresholds and scale effects."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import jaxglm as jg
from tests.support import assert_same_fit, gradient, over, probs_by_name, quiet, rich_table

FORMULA = "y ~ x + z + g"
ORDINAL = [jg.Cumulative("probit"), jg.AdjacentCategory(), jg.ContinuationRatio("cloglog", reverse=True)]
SCORES = np.array([0, 1, 3])
OPTIONS = [
    {"nonparallel": True},
    {"nonparallel": ["g"]},
    {"nonparallel": {"x": SCORES, "g": None}},
    {"thresholds": "equidistant"},
    {"thresholds": "symmetric"},
    {"thresholds": "equidistant", "nonparallel": "z"},
    {"scale": "~ g + z"},
    {"scale": "~ x", "nonparallel": ["z"]},
]


@over(ORDINAL)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_fit_maximises_the_documented_likelihood(family, options):
    data = rich_table(family)
    fit = jg.fit(FORMULA, data, family, **options)

    def loglik(coef):
        return np.log(probs_by_name(fit, data, coef, SCORES)[data.index, data.y]).sum()

    assert fit.status == "ok"
    np.testing.assert_allclose(fit.predict(), probs_by_name(fit, data, scores=SCORES), atol=1e-12)
    np.testing.assert_allclose(gradient(loglik, fit.coef) * fit.se, 0, atol=1e-6)
    hessian = gradient(lambda coef: gradient(loglik, coef, 1e-4), fit.coef, 1e-4)
    np.testing.assert_allclose(
        [fit.loglik, *fit.se], [loglik(fit.coef), *np.diag(np.linalg.inv(-hessian)) ** 0.5], 1e-4
    )


@over(ORDINAL)
@pytest.mark.parametrize("options", OPTIONS[1:6], ids=str)
def test_shifts_and_nearly_collinear_columns_change_no_prediction(family, options):
    data = rich_table(family).assign(u=lambda d: np.cos(d.index))
    want = jg.fit(f"{FORMULA} + u + I(u**2)", data, family, **options)
    got = jg.fit(
        f"{FORMULA} + u + I(u**2)", data.assign(x=data.x * 1e6, z=data.z + 1e4, u=data.u + 3000), family, **options
    )
    np.testing.assert_allclose(got.predict(), want.predict(), atol=1e-6)


def test_adjacent_categories_with_free_slopes_are_the_categorical_model():
    data = rich_table(jg.Categorical())
    data = data[(data.g != "c") | (data.y != 1)]
    with quiet():
        free, nominal = (
            jg.fit(FORMULA, data, "adjacent_category", nonparallel=True),
            jg.fit(FORMULA, data, "categorical"),
        )
    assert free.status == nominal.status == "separation"
    np.testing.assert_allclose(free.predict(), nominal.predict(), atol=1e-8)
    np.testing.assert_allclose(free.coef.filter(like=": x").cumsum(), nominal.coef.filter(like=": x"), atol=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_free_continuation_ratios_are_separate_binary_fits_even_under_separation(seed):
    data = rich_table(jg.Cumulative(), 28, seed)
    with quiet():
        fit = jg.fit("y ~ x + I(g == 'b')", data, "continuation_ratio", nonparallel=True)
        parts = [jg.fit("I(y > j) ~ x + I(g == 'b')", data[data.y >= j], "bernoulli") for j in range(3)]
    assert fit.loglik == pytest.approx(sum(part.loglik for part in parts), abs=1e-8)
    for j, part in enumerate(parts):
        if not part.aliased:
            np.testing.assert_allclose(fit.coef.iloc[j::3] * [-1, 1, 1], part.coef, atol=1e-6)


def test_a_separated_partial_model_takes_its_limit():
    data = rich_table(jg.Cumulative())
    data = data[(data.g != "c") | (data.y > 0)].reset_index(drop=True)
    with pytest.warns(jg.FitWarning, match=r"Separation.*0\|1: g\[T.c\]"):
        fit = jg.fit(FORMULA, data, "cumulative", nonparallel=["g"])
    assert fit.coef[~np.isfinite(fit.coef)].to_dict() == {"0|1: g[T.c]": np.inf}
    far = fit.coef.clip(upper=40)
    np.testing.assert_allclose(fit.predict(), probs_by_name(fit, data, far), atol=1e-12)
    found = optimize.minimize(lambda c: -np.log(probs_by_name(fit, data, c)[data.index, data.y]).sum(), far)
    assert fit.loglik == pytest.approx(-found.fun, abs=1e-8)


def crossing_table(seed=0):
    """The middle level has rows only where x is low."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, 200)
    return pd.DataFrame({"x": x, "y": np.where(rng.random(200) < -x / 2, 1, 2 * (rng.random(200) < 0.5))})


def test_crossing_is_reported_and_never_gives_a_negative_probability():
    data = crossing_table()
    with pytest.warns(jg.FitWarning, match=r"Crossing: in \d+ of.*AdjacentCategory") as caught:
        fit = jg.fit("y ~ x", data, "cumulative", nonparallel=True)
    z, probs = fit.predict(kind="link").to_numpy(), fit.predict()
    crossed = z[:, 1] < z[:, 0]
    assert (fit.status, fit.converged) == ("crossing", False)
    assert f"in {crossed.sum()} of" in str(caught[0].message)
    assert "CROSSING" in fit.summary()
    assert probs[crossed].isna().all(axis=None)
    assert (probs[~crossed] >= 0).all(axis=None)
    groups = pd.concat([crossing_table(seed).assign(group=seed) for seed in range(12)], ignore_index=True)
    with pytest.warns(jg.FitWarning, match="12 crossing"):
        fits = jg.fit_groups("y ~ x", groups, "cumulative", by="group", nonparallel=True)
    np.testing.assert_allclose(fits.coef.loc[0], fit.coef, atol=1e-5)


def test_a_scale_model_that_diverges_is_not_converged():
    data = rich_table(jg.Cumulative())
    for changed in (data.y.where(data.g != "c", 1), data.y.where(data.g != "c", 3)):
        with pytest.raises(jg.ConvergenceError, match="no finite maximum"):
            jg.fit(FORMULA, data.assign(y=changed), "cumulative", scale="~ g")


def test_the_scale_shares_the_row_mask_and_is_checked_for_rank():
    data = rich_table(jg.Cumulative()).assign(u=lambda d: d.x.where(d.index > 9), one=1.0)
    with pytest.warns(jg.FitWarning, match="Aliased.*scale: one"):
        fit = jg.fit("y ~ scale(z)", data, "cumulative", scale="~ u + one")
    want = jg.fit("y ~ scale(z)", data[10:], "cumulative", scale="~ u")
    assert fit.n_dropped == 10
    np.testing.assert_allclose(fit.coef.dropna(), want.coef)
    assert fit.predict(data).iloc[:, 0].isna().sum() == 10


def test_arrays_take_the_same_options():
    data = rich_table(jg.Cumulative())
    got = jg.fit_arrays(data[["x", "z"]], data.y, "cumulative", nonparallel=["x1"], scale="~ x0")
    data = data.assign(x0=data.x, x1=data.z)
    want = jg.fit("y ~ x0 + x1", data, "cumulative", nonparallel=["x1"], scale="~ x0")
    assert_same_fit(got, want)
    np.testing.assert_allclose(got.predict(data[["x", "z"]].to_numpy()), want.predict(), atol=1e-9)


def test_scores_follow_the_declared_splits():
    data = rich_table(jg.Cumulative())
    with pytest.warns(jg.FitWarning, match="no rows"):
        got = jg.fit(FORMULA, data, "cumulative", levels=[-1, 0, 1, 2, 3], nonparallel={"x": [9, 0, 1, 3]})
    assert_same_fit(got, jg.fit(FORMULA, data, "cumulative", nonparallel={"x": SCORES}))


def test_a_member_without_the_lowest_level_withholds_the_first_threshold():
    data = rich_table(jg.Cumulative())
    data = data[((data.g != "b") | (data.y != 0)) & ((data.g != "c") | (data.y != 1))]
    with quiet():
        fits = jg.fit_groups("y ~ x", data, "cumulative", by="g", thresholds="equidistant")
    assert fits.status.tolist() == ["ok", "ok", "too_few"]
    assert fits.coef.loc["b"].isna().tolist() == [True, False, False]


@pytest.mark.parametrize("options", [{}, {"thresholds": "equidistant"}, {"scale": "~ x"}], ids=str)
def test_many_levels(options):
    rng = np.random.default_rng(0)
    data = rich_table(jg.Cumulative(), 3000)
    data["y"] = pd.qcut(data.x + rng.logistic(size=3000), 60, labels=False)
    fit = jg.fit(FORMULA, data, "cumulative", **options)
    slope = gradient(lambda c: np.log(probs_by_name(fit, data, c)[data.index, data.y]).sum(), fit.coef, 1e-6)
    np.testing.assert_allclose(slope * fit.se, 0, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("categorical", {"nonparallel": True}, "nonparallel is for the ordinal"),
        ("poisson", {"scale": "~ x"}, "scale is for the ordinal"),
        ("gaussian", {"thresholds": "symmetric"}, "thresholds is for the ordinal"),
        ("cumulative", {"thresholds": "equal"}, "thresholds='equal'"),
        ("cumulative", {"nonparallel": ["xx"]}, "not a term.*'x'"),
        ("cumulative", {"nonparallel": 3}, "should be True"),
        ("cumulative", {"nonparallel": {"x": [0, 1]}}, "2 scores.*3 splits"),
        ("cumulative", {"nonparallel": {"x": [1, 1, 1]}}, "different scores"),
        ("cumulative", {"nonparallel": {"x": "abc"}}, "a number for each split"),
        ("cumulative", {"nonparallel": {"x": SCORES}, "thresholds": "equidistant"}, "structure of the thresholds"),
        ("cumulative", {"scale": "y ~ x"}, "right side"),
        ("cumulative", {"scale": "~ xx"}, "no column 'xx'"),
        ("cumulative", {"formulas": {"a": "~ x"}}, "Custom"),
        ("cumulative", {"thresholds": "equidistant", "levels": [0, 0.5, 1, 2, 3]}, "equidistant thresholds mean"),
        ("cumulative", {"nonparallel": True, "penalty": jg.Firth()}, "Firth.*nonparallel"),
        ("gaussian", {"penalty": jg.Firth()}, "Firth.*Gaussian"),
        ("gaussian", {"levels": [0, 1]}, "no levels"),
        ("poisson", {"penalty": jg.Firth}, "should be jg.Firth"),
        ("poisson", {"penalty": jg.ElasticNet(1), "solver": "lbfgs"}, "needs solver='newton'"),
        ("poisson", {"penalty": jg.ElasticNet(1), "cov": "sandwich"}, "cov has no meaning"),
        ("poisson", {"sampling_weights": "s", "cov": "observed"}, "needs the sandwich"),
        ("poisson", {"solver": "bfgs"}, "lbfgs"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(family, options, message):
    with pytest.raises(jg.DataError, match=message):
        jg.fit(FORMULA, rich_table(jg.Cumulative()), family, **options)


def test_a_scale_column_far_from_zero_only_stretches_the_coefficients():
    data = rich_table(jg.Cumulative())
    want, got = (jg.fit("y ~ x", data.assign(c=data.c + shift), "cumulative", scale="~ c") for shift in (0, 2000))
    np.testing.assert_allclose(got.tidy().loc["scale: c"], want.tidy().loc["scale: c"], 1e-5)
    np.testing.assert_allclose(got.predict(), want.predict(), atol=1e-8)
