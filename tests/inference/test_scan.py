import jax
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxglm as jg
from jaxglm.core import backend
from jaxglm.engine.batch import driver
from jaxglm.inference.scan.table import log_chi2_sf
from tests.batches import by_the_kernel, fitted_singly
from tests.support import MIXED, n_levels, over, quiet, table


def candidates_for(data, count=24):
    return pd.DataFrame(
        np.random.default_rng(0).binomial(2, 0.3, (len(data), count)), data.index, dtype=float
    ).add_prefix("v")


def expected(data, column, family, test):
    """The statistic and the fit with the candidate, from single fits on its rows."""
    rows = data.assign(v=column).dropna()
    with quiet():
        null, full = (jg.fit(formula, rows, family, weights="w") for formula in ("y ~ x + z", "y ~ x + z + v"))
    own = full.coef.index.str.endswith("v")
    if test == "lr":
        return 2 * (full.loglik - null.loglik), full
    if test == "wald":
        return full.coef[own] @ np.linalg.solve(full.cov.loc[own, own], full.coef[own]), full
    arguments = np.r_[null.coef, np.zeros(own.sum())], rows[["x", "z", "v"]].to_numpy(), rows.y.to_numpy(), family
    score, hessian = (np.asarray(f(*arguments, weights=rows.w.to_numpy())) for f in (jg.core.score, jg.core.hessian))
    return -score @ np.linalg.solve(hessian, score), full


@pytest.mark.parametrize("test", ["wald", "lr", "score"])
@over(MIXED[:3])
def test_each_candidate_equals_its_own_fit(family, test, x64):
    data = table(family, 300)
    data.loc[0, "x"] = np.nan
    G = candidates_for(data)
    G.iloc[::7, 8:20] = np.nan
    G = G.assign(strong=data.x * 1e6 + data.y * 4e5, pure=1.0 * (data.y == n_levels(family) - 1) * (data.index < 30))
    G = G.assign(constant=2.0, absent=np.nan, repeated=data.z * 3)
    G["strong"] += 5e5 * G.v0
    with pytest.warns(jg.FitWarning, match="candidates are not ok"), fitted_singly() as left:
        found = jg.scan(jg.fit("y ~ x + z", data, family, weights="w"), G[::-1], test)
    assert len(left) <= 4  # pure, repeated, strong, and the null fit of absent
    assert list(found.index) == list(G)
    assert set(found.status[-3:]) == {"too_few"}
    assert found[-3:].p_value.isna().all()
    assert found.status["pure"] == ("ok" if test == "score" else "separation")
    df = 2 if family.slopes_per_level else 1
    for name in ("v0", "v9", "v23", "strong", *["pure"] * (test != "wald")):
        squared, full = expected(data, G[name], family, test)
        row = found.loc[name]
        assert row.nobs == full.nobs
        assert row.carriers == G[name][1:].fillna(0).ne(0).sum()
        assert row.statistic ** (2 if test == "wald" and df == 1 else 1) == pytest.approx(squared, rel=5e-5, abs=1e-6)
        if not (test == "score" and df == 1 and squared > 4):  # there the saddlepoint takes over
            assert row.neg_log10_p == pytest.approx(-stats.chi2.logsf(squared, df) / np.log(10), rel=1e-4, abs=1e-5)
        if test != "score" and name != "pure":
            suffix = ": 2" if df == 2 else ""
            assert row[f"estimate{suffix}"] == pytest.approx(full.coef.iloc[-1], abs=1e-5 * full.se.iloc[-1])
            assert row[f"std_error{suffix}"] == pytest.approx(full.se.iloc[-1], rel=2e-5)


@over(MIXED[3:])
def test_the_other_families(family):
    data = table(family, 300)
    G = candidates_for(data)
    with by_the_kernel(24):
        found = jg.scan(jg.fit("y ~ x + z", data, family, weights="w"), G, "wald")
    assert found.statistic["v5"] ** 2 == pytest.approx(expected(data, G.v5, family, "wald")[0], rel=5e-5)


def test_memory_mapped_int8_with_a_code_for_missing(tmp_path):
    data = table(jg.Bernoulli(), 2500)
    fit, G = jg.fit("y ~ x", data, "bernoulli"), candidates_for(data, 40)
    G.iloc[::11, 3] = np.nan
    np.save(tmp_path / "G.npy", np.ascontiguousarray(G.fillna(-9).to_numpy(np.int8)))
    with fitted_singly() as left:
        mapped = jg.scan(fit, np.load(tmp_path / "G.npy", mmap_mode="r"), missing_value=-9)
    assert len(left) == 1  # the null fit of the candidate with gaps
    want = jg.scan(fit, G)
    pd.testing.assert_frame_equal(mapped.set_axis(want.index), want, atol=1e-6)
    with pytest.raises(jg.DataError, match="each of the 2500 rows"):
        jg.scan(fit, G.to_numpy().T)
    with pytest.warns(jg.FitWarning, match="1 too_few"), pytest.warns(jg.FitWarning, match="infinite.*'v0'"):
        pd.testing.assert_frame_equal(jg.scan(fit, G.assign(v0=np.inf))[1:], want[1:], atol=1e-6)


@pytest.mark.parametrize(("order", "count"), [("C", 300), ("F", 300), ("C", 24)])
def test_an_accelerator_gets_int8_candidates_as_they_are(order, count, monkeypatch):
    def watched(function, device, *constants):
        def call(shared, settings, own, starts):
            sent.append((own.added.dtype, own.added.devices(), own.weights))
            return compiled(function, device, *constants)(shared, settings, own, starts)

        return call

    data, sent, compiled = table(jg.Bernoulli(), 300), [], driver.compiled
    data.loc[5, "x"] = np.nan
    G = np.array(candidates_for(data, count), np.int8, order=order)
    want = jg.scan(jg.fit("y ~ x", data, "bernoulli", devices="cpu"), G, "wald")
    monkeypatch.setattr(backend, "HOST_PLATFORMS", set())
    monkeypatch.setattr(driver, "compiled", watched)
    with by_the_kernel(count):
        found = jg.scan(jg.fit("y ~ x", data, "bernoulli", devices=jax.devices("cpu")), G, "wald")
    pd.testing.assert_frame_equal(found, want, atol=1e-6)
    assert found.carriers.tolist() == np.count_nonzero(np.delete(G, 5, 0), axis=0).tolist()
    assert {(dtype, weights) for dtype, _, weights in sent} == {(np.dtype(np.int8), None)}
    assert len(set().union(*(devices for _, devices, _ in sent))) == (2 if count > 256 else 1)


@pytest.mark.parametrize("df", [1, 2, 3, 8])
def test_log_p_values_do_not_underflow(df):
    x = np.array([0, 0.3, 7, 2000, 1e6])
    want = [float(mp.log(mp.gammainc(mp.mpf(df) / 2, value / 2, regularized=True))) for value in x]
    np.testing.assert_allclose(log_chi2_sf(x, df), want, rtol=1e-12, atol=1e-15)
