"""Adjusted p-values equal those of statsmodels."""

import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests

import jaxglm as jg
from jaxglm.results.wald import adjusted


@pytest.mark.parametrize(("adjust", "method"), [("holm", "holm"), ("bh", "fdr_bh")])
def test_adjusted_p_values(adjust, method):
    p = np.random.default_rng(0).random(60).round(2) ** 3
    got = adjusted(np.r_[np.nan, p], adjust)
    np.testing.assert_allclose(got, np.r_[np.nan, multipletests(p, method=method)[1]], rtol=1e-12)
    assert np.isnan(adjusted(np.full(2, np.nan), adjust)).all()

    data = jg.datasets.admissions()
    one = jg.fit("admitted ~ sex + department", data, "bernoulli", weights="count").tidy(adjust=adjust)
    many = jg.fit_groups("admitted ~ sex", data, "bernoulli", by="department", weights="count").tidy(adjust=adjust)
    for table in (one, many.xs("sex[T.Female]", level="term")):
        np.testing.assert_allclose(table.p_adjusted, multipletests(table.p_value, method=method)[1], rtol=1e-12)


def test_an_unknown_adjustment_is_refused():
    with pytest.raises(jg.DataError, match="holm"):
        adjusted(np.ones(2), "fdr")
