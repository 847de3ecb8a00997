"""Tests on a `Fits` equal those on each member, and outcomes may come as any array."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxglm as jg
from jaxglm.engine.batch import driver
from jaxglm.formula import outcomes
from tests.batches import fitted_singly
from tests.engine.test_common_separation import FORMULA, healthy, spoilt
from tests.support import over, quiet

CONTRASTS = ["x", "g[T.c] - g[T.b]", "g[T.c] + 2 * dose = 1"]


def batch(kind, family, **options):
    data = healthy(family)
    responses = spoilt(family, data) | {"healthy": data.y, "absent": data.y * np.nan}
    if not family.numeric:
        responses["combination"] = data.y.max() * (data.x + data.dose > 0)
    with quiet():
        if kind == "outcomes":
            return jg.fit_outcomes("~ x + g + dose", data.assign(**responses), family, list(responses), **options)
        if kind == "stack":
            X = np.column_stack([data.x, data.g == "b", data.g == "c", data.dose])
            return jg.fit_stacked(np.tile(X, (len(responses), 1, 1)), np.array(list(responses.values())), family)
        parts = {key: data.assign(y=y) for key, y in responses.items()}
        both = pd.concat(parts, names=["site", None]).reset_index(level=0)
        return jg.fit_groups(FORMULA, both, family, by="site", weights="w", **options)


def assert_each_member(fits, tool, *arguments):
    got = tool(fits, *arguments)
    assert got.index.names[0] == fits.keys().name
    for key, status in fits.status.items():
        try:
            with quiet():
                want = tool(fits[key], *arguments)
        except jg.DataError:
            assert got.p_value[key].isna().all(), (key, status)
        else:
            pd.testing.assert_frame_equal(
                got.loc[key], want, rtol=1e-3, atol=1e-5, check_names=False, check_dtype=False, obj=str(key)
            )


@over([jg.Bernoulli("cloglog"), jg.Cumulative(), jg.Poisson(), jg.Gaussian()])
def test_groups(family):
    fits = batch("groups", family)
    assert_each_member(fits, jg.contrast, CONTRASTS)
    assert_each_member(fits, jg.wald_test, "x = 0, g[T.b] = g[T.c]")
    assert_each_member(fits, jg.wald_test, "g")
    assert_each_member(fits, jg.drop1)


@pytest.mark.parametrize("kind", ["outcomes", "stack"])
def test_the_other_batches(kind):
    fits = batch(kind, jg.Poisson())
    assert_each_member(fits, jg.contrast, [[0, 1, 1, -1, 0], [1, 0, 1, 0, 0]])
    assert_each_member(fits, jg.drop1)


def test_the_members_are_tested_as_a_batch(monkeypatch):
    monkeypatch.setattr(driver, "FEW_MEMBERS", 0)
    fits = batch("groups", jg.Poisson())
    with mock.patch.object(type(fits.inner), "member", None):
        assert np.isfinite(jg.contrast(fits, CONTRASTS).std_error["reference", CONTRASTS[1]])
    with fitted_singly() as left:
        jg.drop1(fits)
    assert not left
    assert_each_member(fits, jg.contrast, CONTRASTS)
    assert_each_member(fits, jg.drop1)


def test_a_change_of_coding_or_a_penalty_is_respected():
    data = healthy(jg.Bernoulli()).assign(site=lambda d: d.index % 2, h=lambda d: d.w > 1)
    assert_each_member(jg.fit_groups("y ~ 0 + g + h", data, "bernoulli", by="site"), jg.drop1)
    assert_each_member(jg.fit_groups("y ~ x + g", data, "bernoulli", by="site", penalty=jg.Firth()), jg.drop1)
    with pytest.raises(jg.DataError, match="relies on the likelihood"):
        jg.drop1(jg.fit_groups("y ~ x", data, "bernoulli", by="site", cov="sandwich"))


class OnDisk:
    """It allows nothing but slices of a few columns."""

    def __init__(self, values):
        self._values, self.shape = values, values.shape

    def __getitem__(self, key):
        assert key[0] == slice(None)
        assert key[1].stop - key[1].start <= 4
        return self._values[key]


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_matrix, sparse.coo_array, OnDisk])
def test_outcomes_as_an_array(stored, monkeypatch):
    monkeypatch.setattr(outcomes, "_CHUNK_CELLS", 4 * 200)
    data = healthy(jg.Poisson())
    responses = pd.DataFrame(spoilt(jg.Poisson(), data)).assign(zero=0).set_axis(range(11), axis=1)
    data.loc[3, "x"] = np.nan
    with quiet():
        want = jg.fit_outcomes("~ x + g + dose", pd.concat([data, responses], axis=1), "poisson", list(responses))
        got = jg.fit_outcomes("~ x + g + dose", data, "poisson", stored(responses.to_numpy()))
    pd.testing.assert_frame_equal(got.tidy(), want.tidy())
    pd.testing.assert_series_equal(got.nobs, want.nobs)
    pd.testing.assert_series_equal(got[2].coef, want[2].coef)
    with pytest.raises(jg.DataError, match="transposing"):
        jg.fit_outcomes("~ x", data, "poisson", stored(responses.to_numpy().T))
