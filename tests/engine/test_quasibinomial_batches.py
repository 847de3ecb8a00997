"""Batches of overdispersed tables of counts, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import jaxglm as jg


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(60) % 2, "x": rng.normal(size=60), "z": rng.normal(size=60)})
    data["y"] = rng.binomial(12, rng.beta(2, 3, 60))
    return data.assign(rest=12 - data.y, many=data.y > 4)


def theirs(data, columns):
    """As proportions, so that Pearson's statistic counts the trials."""
    X, trials = sm.add_constant(data[columns]), np.full(len(data), 12)
    return sm.GLM(data.y / 12, X, sm.families.Binomial(), var_weights=trials).fit(scale="X2", use_t=True, tol=1e-12)


def test_each_group_has_its_own_dispersion(data, tmp_path):
    fits, want = jg.fit_groups("y + rest ~ x", data, "quasibinomial", by="g"), theirs(data[data.g == 1], ["x"])
    fits.save(tmp_path / "fits.json")
    for one in (fits, jg.load(tmp_path / "fits.json")):
        np.testing.assert_allclose(one.tidy().loc[1].p_value, want.pvalues, rtol=1e-5)
        assert one[1].dispersion == pytest.approx(want.scale)


def test_each_outcome_has_its_own_dispersion(data):
    fits = jg.fit_outcomes("~ x", data, "quasibinomial", ["many"])
    want = sm.GLM(data.many * 1.0, sm.add_constant(data.x), sm.families.Binomial()).fit(scale="X2", tol=1e-12)
    np.testing.assert_allclose(fits.se.loc["many"], want.bse, rtol=1e-5)


def test_scan(data):
    found = jg.scan(jg.fit("y + rest ~ x", data, "quasibinomial"), data[["z"]])
    assert found.p_value["z"] == pytest.approx(theirs(data, ["x", "z"]).pvalues["z"], rel=1e-5)


def test_a_scan_without_a_likelihood_is_not_taken_to_have_failed(data):
    assert jg.scan(jg.fit("y ~ x", data, "quasipoisson"), data[["z"]]).status["z"] == "ok"
