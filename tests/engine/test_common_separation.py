"""Separation by one column or level is settled by counting, with the answers of the search for a cone."""

from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxglm as jg
from jaxglm.engine import single
from jaxglm.engine.batch import driver, grouped
from jaxglm.engine.separation import row_sets
from tests.batches import fitted_singly
from tests.support import MIXED, n_levels, over, quiet, table

FAMILIES = [*MIXED, jg.Poisson(), jg.NegativeBinomial(), jg.Tweedie(1.5)]
FORMULA = "y ~ x + g + dose"


@contextmanager
def by_the_cone():
    """Single fits then owe nothing to the counting that is under test."""
    with quiet(), mock.patch.object(single, "common_limit", return_value=None):
        yield


def healthy(family, seed=0, n=200):
    data = table(jg.Bernoulli() if family.numeric else family, n, seed)
    rng = np.random.default_rng(seed)
    data["dose"] = np.where(np.arange(n) % 6 == 0, rng.uniform(1, 2, n), 0)
    return data.assign(y=rng.poisson(np.exp(1 + data.x / 3))) if family.numeric else data


def spoilt(family, data):
    """Responses with each kind of common separation. NaN takes a row away."""
    top, y, g, dosed = 0 if family.numeric else n_levels(family) - 1, data.y, data.g, data.dose > 0
    return {
        "level": y.mask(g == "c", top),
        "reference": y.mask(g == "a", 0),
        "two levels": y.mask(g == "a", top).mask(g == "b", 0),
        "column": y.mask(dosed, 0),
        "overlapping": y.mask(dosed | (g == "b"), top),
        "in turn": y.mask(dosed, 0).mask(g == "b", top),
        "no middle": y.mask((g == "b") & (y == 1), 0),
        "lacks a level": y.mask(g == "b"),
        "lacks the reference": y.mask(g == "a"),
        "lacks one, pure in another": y.mask(g == "c", 0).mask(g == "a"),
    }


def assert_same_limit(fits, key, new, predictions):
    with by_the_cone():
        want = fits[key]
    assert fits.status[key] == want.status, key
    unit = want.se.fillna(1)
    np.testing.assert_allclose(fits.coef.loc[key] / unit, want.coef / unit, atol=1e-5, err_msg=key)
    np.testing.assert_allclose(fits.se.loc[key], want.se, rtol=1e-4, err_msg=key)
    assert fits.loglik[key] == pytest.approx(want.loglik, rel=1e-9, nan_ok=True)
    for kind, got in predictions.items():
        with quiet():
            expected = want.predict(new, kind)
        np.testing.assert_allclose(got, expected, atol=1e-4, rtol=1e-4, err_msg=f"{key}, {kind}")


@pytest.fixture(autouse=True)
def every_round_runs(monkeypatch):
    monkeypatch.setattr(driver, "FEW_MEMBERS", 0)


@over(FAMILIES)
def test_groups(family):
    data = healthy(family)
    responses = spoilt(family, data) | {"healthy": data.y}
    both = pd.concat({key: data.assign(y=y) for key, y in responses.items()}, names=["site", None]).reset_index(level=0)
    with quiet(), fitted_singly() as left:
        fits = jg.fit_groups(FORMULA, both, family, by="site", weights="w")
    assert not left
    with mock.patch.object(single, "_by_newton", None):
        predictions = {kind: fits.predict(both, kind) for kind in ("response", "link")}
    for key in responses:
        assert_same_limit(fits, key, data, {kind: got[both.site == key] for kind, got in predictions.items()})
    assert (fits.status == "separation").sum() >= 7


def test_groups_that_lack_a_response_level_too_predict_and_are_saved(monkeypatch, tmp_path):
    monkeypatch.setattr(grouped, "_LEAST_WITH_FEWER_LEVELS", 1)
    data = healthy(jg.Cumulative())
    pure = data.y.mask(data.g == "c", 0)
    parts = {"all": data.assign(y=pure), "no top": data.assign(y=pure.clip(upper=1))}
    both = pd.concat(parts, names=["site", None]).reset_index(level=0)
    with quiet(), fitted_singly() as left:
        fits = jg.fit_groups(FORMULA, both, "cumulative", by="site", weights="w")
    assert not left
    fits.save(tmp_path / "fits.json")
    got = fits.predict(both)
    np.testing.assert_allclose(got, jg.load(tmp_path / "fits.json").predict(both), atol=1e-5)
    np.testing.assert_allclose(got[both.site == "no top"][[0, 1]], fits["no top"].predict(data), atol=1e-5)


@over([jg.Categorical(), jg.Cumulative(), jg.Poisson()])
def test_outcomes_under_another_coding(family):
    data = healthy(family)
    responses = spoilt(family, data)
    with quiet(), fitted_singly() as left:
        fits = jg.fit_outcomes("~ x + C(g, Sum) + dose", data.assign(**responses), family, list(responses))
    assert not left
    predictions = fits.predict(data)
    for key in responses:
        assert_same_limit(fits, key, data, {"response": predictions[key]})


@pytest.mark.parametrize("few_sets", [0, 64])
def test_a_stack_with_clusters(few_sets, monkeypatch):
    monkeypatch.setattr(row_sets, "_FEW_SETS", few_sets)
    family = jg.Bernoulli()
    data = healthy(family)
    y = np.array(list(spoilt(family, data).values()), float)
    X = np.column_stack([data.x, data.g == "b", data.g == "c", data.dose])
    cluster = 10 * pd.factorize(data.g)[0] + data.index % 10
    with quiet(), fitted_singly() as left:
        fits = jg.fit_stacked(np.tile(X, (len(y), 1, 1)), y, family, cluster=np.asarray(cluster))
    assert not left
    predictions = fits.predict(X)
    for key in range(len(y)):
        assert_same_limit(fits, key, X, {"response": predictions.loc[key]})


@pytest.mark.parametrize("is_separated", [False, True])
def test_replicates(is_separated):
    data = healthy(jg.Bernoulli()).assign(g=lambda d: np.where(d.index < 3, "a", np.where(d.g == "b", "b", "c")))
    data.loc[:2, "y"] = [1, 1, int(is_separated)]
    with quiet(), fitted_singly() as left:
        replicates = jg.bootstrap(jg.fit("y ~ x + g", data, "bernoulli"), 40, seed=1)
    assert not left
    assert {"separation", "too_few"} <= set(replicates.status)
    for number, got in replicates.samples.iterrows():
        weights = replicates.weights(number)
        with by_the_cone():
            want = jg.fit("y ~ x + g", data, "bernoulli", weights=weights)
        if weights[:3].any():
            assert replicates.status[number] == want.status
        np.testing.assert_allclose(
            got, want.coef if weights[:3].any() else [np.nan, want.coef.x, np.nan, np.nan], atol=1e-4
        )


def test_members_that_were_not_tried_are_fitted_after_the_count(monkeypatch):
    monkeypatch.setattr(driver, "parallel_map", partial(driver.parallel_map, serial=True))
    data = healthy(jg.Poisson())
    responses = {f"y{i}": np.roll(data.y, i) * ((data.g != "b") | (i % 3 > 0)) for i in range(700)}
    with quiet(), fitted_singly() as left:
        fits = jg.fit_outcomes(
            "~ x + g + dose", pd.concat([data, pd.DataFrame(responses)], axis=1), "poisson", list(responses)
        )
    assert not left
    assert (fits.status == "separation").tolist() == [i % 3 == 0 for i in range(700)]
    for key in ("y698", "y699"):
        assert_same_limit(fits, key, data, {})


@over(FAMILIES)
def test_a_single_fit_needs_no_search(family):
    data = healthy(family)
    for key, y in list(spoilt(family, data).items())[:7]:
        with quiet(), mock.patch.object(single, "find_limit", None):
            got = jg.fit(FORMULA, data.assign(y=y), family)
        with by_the_cone():
            want = jg.fit(FORMULA, data.assign(y=y), family)
        pd.testing.assert_frame_equal(got.tidy(), want.tidy(), rtol=1e-4, obj=key)
        np.testing.assert_allclose(got.predict(data), want.predict(data), atol=1e-6)


def test_many_levels_of_which_some_have_no_events():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": pd.Categorical(rng.integers(200, size=40_000)), "x": rng.normal(size=40_000)})
    empty = data.g.isin(range(5, 200, 10))
    data["y"] = rng.poisson(np.exp(data.x / 3 - 1)) * ~empty
    with mock.patch.object(single, "find_limit", None), pytest.warns(jg.FitWarning, match="20 coefficients") as caught:
        fit = jg.fit("y ~ x + g", data, "poisson")
    assert str(caught[0].message).count("g[T.") == 5
    want = jg.fit("y ~ x + g", data[~empty].assign(g=lambda d: d.g.cat.remove_unused_categories()), "poisson")
    pd.testing.assert_frame_equal(fit.tidy().loc[want.coef.index], want.tidy(), rtol=1e-4, atol=1e-6)
    assert set(fit.coef.drop(want.coef.index)) == {-np.inf}


def test_genes_converge_inside_the_batch():
    rng, n_cells, n_genes = np.random.default_rng(0), 400, 60
    cells = pd.DataFrame({"kind": rng.choice(list("abcd"), n_cells), "depth": rng.lognormal(0, 0.4, n_cells)})
    levels = np.exp(rng.normal(-1, 1.5, n_genes) + rng.normal(size=(4, n_genes))) * (rng.random((4, n_genes)) > 0.15)
    size = np.where(np.arange(n_genes) % 2, 1e9, 1)
    means = levels[pd.factorize(cells.kind)[0]] * cells.depth.to_numpy()[:, None]
    counts = sparse.csc_array(rng.poisson(means * rng.gamma(size, 1 / size, means.shape)))
    with quiet(), fitted_singly() as left:
        fits = jg.fit_outcomes("~ kind", cells, "negative_binomial", counts, exposure="depth")
    assert not left
    assert set(fits.status) == {"ok", "separation"}
    assert np.isinf(fits.coef["size: Intercept"]).groupby(fits.status).sum().min() >= 3
    predictions = fits.predict(cells)
    for gene in fits:
        assert_same_limit(fits, gene, cells, {"response": predictions[gene]})
