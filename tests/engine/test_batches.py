"""Each member of a batch equals its own single fit, bad members included."""

import numpy as np
import pandas as pd
import pytest

import jaxglm as jg
from jaxglm.engine.batch import driver, grouped, stacked
from tests.batches import by_the_kernel, fitted_singly, with_outliers
from tests.support import FIVE, MIXED, assert_same_fit, n_levels, over, quiet, table


def assert_member(fits, key, want):
    assert (fits.status[key], fits.nobs[key]) == (want.status, want.nobs)
    names = fits.coef.columns
    coef, se = want.coef.reindex(names), want.se.reindex(names).fillna(1)
    np.testing.assert_allclose(fits.coef.loc[key] / se, coef / se, atol=1e-5)
    np.testing.assert_allclose(
        fits.cov.loc[key] / np.outer(se, se), want.cov.reindex(index=names, columns=names) / np.outer(se, se), atol=5e-5
    )
    assert fits.loglik[key] == pytest.approx(want.loglik, rel=1e-9, abs=1e-9)


@over(MIXED)
def test_groups(family, monkeypatch):
    monkeypatch.setattr(driver, "FEW_MEMBERS", 4)  # so that the few stragglers get a second round
    top = n_levels(family) - 1
    parts = {
        f"good {i:02}": table(family, 120 + 4 * i, seed=i).assign(x=lambda d, i=i: d.x + 100 * i) for i in range(30)
    }
    base = table(family)
    parts |= {
        "constant": base.assign(y=1),
        "incomplete": base.assign(x=np.nan),
        "no c": base[base.g != "c"],
        "no a": base[base.g != "a"],
        "pure c": base.assign(y=base.y.where(base.g != "c", top)),
        "no top": base.assign(y=base.y.where(base.y < 2, 1)),
    }
    data = pd.concat(parts, names=["site", None]).reset_index(level=0).sample(frac=1, random_state=0)
    data["site"] = pd.Categorical(data.site, [*parts, "empty"])
    options = {"weights": "w"} | ({} if family.slopes_per_level else {"offset": "z"})
    warning = "4 of 37 groups are not ok.*some coefficients are NaN"
    with pytest.warns(jg.FitWarning, match=warning) as caught, fitted_singly() as left:
        fits = jg.fit_groups("y ~ x + g", data, family, by="site", **options)
    assert (len(caught), list(fits)) == (1, [*parts, "empty"])
    assert not [number for number in left if list(fits)[number].startswith("good")]

    failed = ["constant", "incomplete", "empty"]
    assert set(fits.status[failed]) == {"too_few"}
    assert fits.tidy().loc[failed].isna().all(axis=None)
    assert fits.nobs[failed].tolist() == [base.w.sum(), 0, 0]
    with pytest.raises(jg.DataError, match="'constant' has no fit"):
        fits["constant"]
    probs = fits.predict(data, "probs")
    pd.testing.assert_frame_equal(fits.predict(kind="probs"), probs)
    assert probs[data.site.isin(failed)].isna().all(axis=None)
    for key in ("good 00", "good 29", "no c", "no a", "pure c", "no top"):
        rows = data[data.site == key]
        with quiet():
            want = jg.fit("y ~ x + g", rows, family, **options)
        np.testing.assert_allclose(
            probs[data.site == key], want.predict(kind="probs").reindex(columns=probs.columns, fill_value=0), atol=1e-5
        )
        pd.testing.assert_frame_equal(fits[key].predict(kind="probs"), want.predict(kind="probs"))
        if key == "no a":
            identified = fits.coef.loc[key].dropna()
            np.testing.assert_allclose(identified, want.coef.filter(like="x"))
            assert list(fits[key].coef.dropna().index) == list(identified.index)
        else:
            assert_member(fits, key, want)


def test_ragged_groups_on_two_columns():
    sizes = [40] * 12 + [3000] * 9 + [17_000]
    data = table(jg.Bernoulli(), sum(sizes)).assign(
        a=np.repeat(np.arange(22) // 2, sizes), b=np.repeat(["u", "v"] * 11, sizes)
    )
    data.loc[0, "b"] = None
    with fitted_singly() as left:
        fits = jg.fit_groups("y ~ x", data, "bernoulli", by=["a", "b"])
    assert left == [21]  # the one huge group
    assert fits.tidy().index.names == ["a", "b", "term"]
    for key, rows in data.groupby(["a", "b"]):
        assert_member(fits, key, jg.fit("y ~ x", rows, "bernoulli"))
    assert_same_fit(fits[0, "v"], jg.fit("y ~ x", data[40:80], "bernoulli"))
    assert fits.predict(data[:2]).isna().tolist() == [True, False]
    with pytest.raises(jg.DataError, match=r"no fit for the group \(99, 'u'\)"):
        fits.predict(data[1:2].assign(a=99))


def test_one_huge_group_does_not_pad_the_rest():
    sizes = np.r_[np.full(5000, 50), 10_000]
    assert [len(bucket) for bucket in grouped._by_size(np.arange(5001), sizes)][-1] > 4900


@over(FIVE[1:4])
def test_many_groups_that_lack_a_level_are_batched_too(family, monkeypatch):
    monkeypatch.setattr(grouped, "_LEAST_WITH_FEWER_LEVELS", 10)
    data = table(family, 4800).assign(site=lambda d: d.index // 160)
    data = data[data.y != data.site % 3]
    with quiet(), fitted_singly() as left:
        fits = jg.fit_groups("y ~ x", data, family, by="site")
    assert len(left) <= 10
    for site in range(3):
        if site == 1 and family.needs_every_level:
            assert fits.status[site] == "too_few"
        elif site == 0 and family.slopes_per_level:
            assert fits.coef.loc[site].isna().all()
        else:
            assert_member(fits, site, jg.fit("y ~ x", data[data.site == site], family))


@over([jg.Bernoulli("cauchit"), jg.Cumulative("cauchit")])
def test_groups_reach_the_highest_maximum_despite_outliers(family):
    parts = {seed: with_outliers(seed, n_levels(family)) for seed in range(12)}
    with by_the_kernel(12):
        fits = jg.fit_groups("y ~ x", pd.concat(parts, names=["site", None]).reset_index(), family, by="site")
    for site, part in parts.items():
        assert_member(fits, site, jg.fit("y ~ x", part, family))
        np.testing.assert_array_less(0.5, fits.coef.x[site])  # the lower maximum has a slope near zero


def test_max_iter_marks_members_that_do_not_converge():
    data = table(jg.Bernoulli(), 1500).assign(site=lambda d: d.index // 100)
    with pytest.warns(jg.FitWarning, match="15 not_converged"):
        fits = jg.fit_groups("y ~ x", data, "bernoulli", by="site", max_iter=1)
    assert fits.coef.isna().all(axis=None)


@over(MIXED)
def test_outcomes(family):
    data, rng = table(family, 200), np.random.default_rng(0)
    responses = {
        f"y{i}": data.y.where(rng.random(200) < 0.5, data.y.to_numpy()[rng.permutation(200)]) for i in range(20)
    }
    responses |= {
        "gaps": data.y.where(data.index % 3 > 0),
        "own labels": 10 * data.y + 5,
        "two levels": data.y.clip(upper=1),
        "pure": data.y.where(data.g != "c", 0),
        "constant": data.y * 0,
        "absent": data.y * np.nan,
    }
    data = data.assign(**responses, x=data.x.where(data.index > 0))
    with pytest.warns(jg.FitWarning, match="3 of 26 outcomes are not ok"), fitted_singly() as left:
        fits = jg.fit_outcomes("~ x + g", data, family, outcomes=list(responses), weights="w")
    assert list(fits.status[-3:]) == ["separation", "too_few", "too_few"]
    assert {list(fits)[number] for number in left} <= {"two levels", "pure"}
    probs = fits.predict(data, "probs")
    for name in ("y0", "y19", "gaps", "own labels", "two levels", "pure"):
        with quiet():
            want = jg.fit(f"`{name}` ~ x + g", data, family, weights="w")
        assert_member(fits, name, want)
        assert fits[name].n_dropped == want.n_dropped
        np.testing.assert_allclose(probs[name], want.predict(data, "probs"), atol=1e-5)


def test_declared_levels_fix_the_reference_of_every_outcome():
    data = table(jg.Categorical()).assign(partial=lambda d: d.y.where(d.y > 0))
    with quiet():
        fits = jg.fit_outcomes("~ x", data, "categorical", ["y", "partial"], levels=[0, 1, 2])
    assert fits.status.tolist() == ["ok", "too_few"]
    with pytest.raises(jg.DataError, match="reference=7"):
        jg.fit_outcomes("~ x", data, "categorical", ["y", "partial"], reference=7)


@over(FIVE[:3])
def test_stacked(family, monkeypatch):
    monkeypatch.setattr(stacked, "_CHUNK_VALUES", 12 * 150 * 6)
    tables = [table(family, seed=seed) for seed in range(30)]
    X, y = np.array([data[["x", "z"]] for data in tables]), np.array([data.y for data in tables], float)
    X[1, 0, 0] = y[2, 5] = y[29] = np.nan
    X[13, :, 1], y[14] = y[13], 0
    uncopied = np.broadcast_to(X, X.shape)  # a read-only view
    with pytest.warns(jg.FitWarning, match="3 of 30 data sets"), fitted_singly() as left:
        fits = jg.fit_stacked(uncopied, np.ma.array(np.nan_to_num(y), mask=np.isnan(y)), family, weights=tables[0].w)
    assert {number for number in left if number < 24} == {13}  # the last chunk is too small to compile
    assert fits.status[[13, 14, 29]].tolist() == ["separation", "too_few", "too_few"]
    probs = fits.predict(kind="probs")
    for member in (0, 1, 2, 13, 28):
        with quiet():
            want = jg.fit_arrays(X[member], y[member], family, weights=tables[0].w)
        assert_member(fits, member, want)
        np.testing.assert_allclose(probs.loc[member], want.predict(kind="probs"), atol=1e-5)
    assert_same_fit(fits[28], want)
    X[28] += 1 + X[28] ** 2
    with pytest.raises(jg.DataError, match="have changed"):
        fits[28]


def test_refusals():
    data = table(jg.Bernoulli())
    for call, message in (
        (lambda: jg.fit_groups("y ~ x", data, "bernoulli", by="G"), "Did you mean 'g'"),
        (lambda: jg.fit_groups("y ~ x", data, "bernoulli", by="g", start=[0, 0]), "takes no start"),
        (lambda: jg.fit_outcomes("y ~ x", data, "bernoulli", ["y"]), "has a response"),
        (lambda: jg.fit_outcomes("~ x", data, "bernoulli", ["y", "w"]), "'w' has 3"),
        (lambda: jg.fit_stacked(np.ones((2, 3)), np.ones(2), "bernoulli"), "members, rows, columns"),
    ):
        with pytest.raises(jg.DataError, match=message):
            call()
