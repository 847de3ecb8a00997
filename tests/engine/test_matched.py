"""Conditional logistic regression, against statsmodels."""

from functools import partial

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


def test_what_needs_single_rows_is_refused(data):
    fit = jg.fit("y ~ x + b", data, "bernoulli", matched="set")
    bootstrap = partial(jg.bootstrap, n=5)
    for tool in (jg.Fit.predict, jg.residuals, jg.simulate, bootstrap, jg.marginal_effects, jg.goodness_of_fit):
        with pytest.raises(jg.DataError, match="matched sets"):
            tool(fit)
    with pytest.raises(jg.ConvergenceError):
        jg.fit("y ~ x + b", data.assign(b=data.y * 1.0), "bernoulli", matched="set")
