"""Conditional logistic regression, against statsmodels."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import special
from statsmodels.discrete.conditional_models import ConditionalLogit

import jaxglm as jg

pytestmark = [pytest.mark.xdist_group("matched"), pytest.mark.filterwarnings("ignore:Dropped")]


@pytest.fixture
def data():
    """Shuffled sets of 2 and 7, with any number of events."""
    rng = np.random.default_rng(0)
    sets = rng.permutation(np.arange(60).repeat([2, 7] * 30))
    data = pd.DataFrame({"set": sets, "x": rng.normal(size=270) + sets, "b": rng.integers(2, size=270)})
    return data.assign(y=rng.random(270) < special.expit(data.x - sets + data.b - 0.5))


def theirs(data, columns):
    return ConditionalLogit(data.y.astype(int), data[columns], groups=data.set).fit(method="newton", disp=False)


def test_it_is_the_exact_conditional_likelihood(data, tmp_path):
    fit, want = jg.fit("y ~ x + b", data, "bernoulli", matched="set"), theirs(data, ["x", "b"])
    np.testing.assert_allclose([*fit.coef, *fit.se, fit.loglik], [*want.params, *want.bse, want.llf], rtol=1e-5)
    assert jg.drop1(fit).statistic["b"] == pytest.approx(2 * (want.llf - theirs(data, ["x"]).llf))
    limit = jg.confint(fit).conf_low["b"]
    held = jg.fit("y ~ x", data, "bernoulli", matched="set", offset=limit * data.b)
    assert jg.anova(held, fit).p_value[1] == pytest.approx(0.05, rel=1e-3)
    fit.save(tmp_path / "fit.json")
    assert jg.load(tmp_path / "fit.json").summary() == fit.summary()


def test_a_column_that_is_constant_within_sets_is_aliased(data):
    with pytest.warns(jg.FitWarning, match="Aliased"):
        fit = jg.fit("y ~ x + age", data.assign(age=data.set / 7), "bernoulli", matched="set")
    np.testing.assert_allclose(fit.coef, [theirs(data, ["x"]).params["x"], np.nan], rtol=1e-6)


def chances(data, coef):
    """Of each row's being an event, from every way to choose as many events as its set has."""
    found = pd.Series(0.0, data.index)
    for _, rows in data.groupby("set"):
        ways = np.array([rows.index.isin(way) for way in combinations(rows.index, rows.y.sum())])
        found[rows.index] = special.softmax(ways @ (rows[coef.index] @ coef).to_numpy()) @ ways
    return found


def set_scores(data, coef):
    return data[coef.index].mul(data.y - chances(data, coef), axis=0).groupby(data.set).sum()


def test_predictions(data):
    data.loc[3, "x"] = np.nan
    fit = jg.fit("y ~ x + b", data, "bernoulli", matched="set")
    np.testing.assert_allclose(fit.predict(), chances(data.dropna(), fit.coef).reindex(data.index), atol=1e-10)
    np.testing.assert_allclose(fit.predict(data, "link"), data[["x", "b"]] @ fit.coef)


def test_the_units_of_the_sandwich_are_the_sets(data):
    fit, want = jg.fit("y ~ x + b", data, "bernoulli", matched="set", cov="sandwich"), theirs(data, ["x", "b"])
    influence = set_scores(data, want.params) @ want.cov_params()
    np.testing.assert_allclose(fit.cov, influence.T @ influence, rtol=1e-4)


def test_an_elastic_net_meets_the_conditions_for_a_maximum(data):
    fit = jg.fit("y ~ x + b", data, "bernoulli", matched="set", penalty=jg.ElasticNet(0.08, l1_ratio=0.9))
    pull = set_scores(data, fit.coef).sum() / len(data)
    assert pull["x"] == pytest.approx(0.08 * (0.9 + 0.1 * fit.coef["x"]), rel=1e-5)
    assert fit.coef["b"] == 0
    assert abs(pull["b"]) < 0.08 * 0.9


def test_the_bootstrap_draws_whole_sets(data):
    replicates = jg.bootstrap(jg.fit("y ~ x + b", data, "bernoulli", matched="set"), 4, seed=0)
    counts = replicates.weights(2).astype(int)
    assert (counts.groupby(data.set).nunique() == 1).all()
    copies = [data.assign(set=data.set + 60 * copy)[counts > copy] for copy in range(counts.max())]
    want = theirs(pd.concat(copies, ignore_index=True), ["x", "b"])
    np.testing.assert_allclose(replicates.samples.loc[2], want.params, rtol=1e-5)


def test_batches(data, tmp_path):
    data = data.assign(half=data.set < 30, other=data.y.astype(float).where(data.index % 9 > 0))
    groups = jg.fit_groups("y ~ x + b", data, "bernoulli", by="half", matched="set")
    outcomes = jg.fit_outcomes("~ x + b", data, "bernoulli", ["other"], matched="set")
    for fits, key, rows in ((groups, True, data[data.half]), (outcomes, "other", data.dropna())):
        want, without_b = theirs(rows, ["x", "b"]), theirs(rows, ["x"])
        np.testing.assert_allclose([fits.coef.loc[key], fits.se.loc[key]], [want.params, want.bse], rtol=1e-5)
        assert jg.drop1(fits).statistic[key, "b"] == pytest.approx(2 * (want.llf - without_b.llf))
        fits.save(tmp_path / "fits.json")
        np.testing.assert_allclose(jg.load(tmp_path / "fits.json")[key].se, want.bse, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*candidates")
def test_scan(data):
    data = data.assign(gaps=data.b.where(data.index % 9 > 0), age=data.set / 7)
    fit = jg.fit("y ~ x", data, "bernoulli", matched="set")
    wald, ratio = (jg.scan(fit, data[["b", "gaps", "age"]], test=test) for test in ("wald", "lr"))
    for name, rows in (("b", data), ("gaps", data.dropna())):
        want = theirs(rows, ["x", name])
        assert wald.p_value[name] == pytest.approx(want.pvalues[name], rel=1e-4)
        assert ratio.p_value[name] == pytest.approx(special.chdtrc(1, 2 * (want.llf - theirs(rows, ["x"]).llf)))
    assert ratio.status.tolist() == ["ok", "ok", "too_few"]


def test_what_needs_single_rows_is_refused(data):
    fit = jg.fit("y ~ x + b", data, "bernoulli", matched="set")
    by_row = partial(jg.bootstrap, n=5, kind="pairs"), partial(jg.Fit.predict, data=data), jg.penalty_path
    by_row += (partial(jg.scan, candidates=data[["x"]], test="score"),)
    for tool in (*by_row, jg.residuals, jg.simulate, jg.marginal_effects, jg.goodness_of_fit):
        with pytest.raises(jg.DataError, match="matched sets"):
            tool(fit)


def test_separation_leaves_the_fit_of_the_tied_rows(data, tmp_path):
    data["rare"] = (~data.y & (data.index % 5 == 0)) * 1.0
    with pytest.warns(jg.FitWarning, match="Separation.*ElasticNet"):
        fit = jg.fit("y ~ x + rare", data, "bernoulli", matched="set")
    tied = data[data.rare == 0]
    want = theirs(tied, ["x"])
    assert fit.status == "separation"
    np.testing.assert_allclose([*fit.coef, *fit.se], [*want.params, -np.inf, *want.bse, np.nan], rtol=1e-5)
    assert jg.drop1(fit).statistic["rare"] == pytest.approx(2 * (want.llf - theirs(data, ["x"]).llf))
    np.testing.assert_allclose(fit.predict(), chances(tied, want.params).reindex(data.index, fill_value=0), atol=1e-6)
    fit.save(tmp_path / "fit.json")
    link = np.where(data.rare, -np.inf, data.x * want.params["x"])
    np.testing.assert_allclose(jg.load(tmp_path / "fit.json").predict(data, "link"), link, rtol=1e-5)


def test_complete_separation_leaves_the_other_coefficients_open(data):
    with pytest.warns(jg.FitWarning, match="Separation"):
        fit = jg.fit("y ~ x + b", data.assign(b=data.y * 1.0), "bernoulli", matched="set")
    np.testing.assert_array_equal([*fit.coef, fit.loglik], [np.nan, np.inf, 0])


@pytest.mark.filterwarnings("ignore:Separation")
def test_separation_by_a_combination_of_columns(data):
    data["rare"] = (~data.y & (data.index % 5 == 0)) * 1.0
    fit = jg.fit("y ~ x + b + other", data.assign(other=data.b + data.rare), "bernoulli", matched="set")
    want = theirs(data[data.rare == 0], ["x", "b"])
    np.testing.assert_allclose([*fit.coef, fit.loglik], [want.params["x"], np.inf, -np.inf, want.llf], rtol=1e-5)
    limit = jg.confint(fit).conf_high["other"]
    held = jg.fit("y ~ x + b", data, "bernoulli", matched="set", offset=limit * (data.b + data.rare))
    assert special.chdtrc(1, 2 * (fit.loglik - held.loglik)) == pytest.approx(0.05, rel=1e-3)
