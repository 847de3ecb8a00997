"""Separation and aliasing."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import jaxglm as jg
from tests.support import ALL, FIVE, assert_same_fit, n_levels, over, quiet, table


def inequalities(family, X, y):
    """Rows a with a'd >= 0 for every direction d along which no row's likelihood falls, from each definition."""
    splits, rows = n_levels(family) - 1, []
    for x, level in zip(X, y, strict=True):
        if not family.ordinal:
            unit = np.vstack([np.zeros(splits), np.eye(splits)])
            rows += [np.kron(np.r_[1, x], unit[level] - unit[other]) for other in range(splits + 1) if other != level]
            continue
        z = np.hstack([np.eye(splits), np.tile(-x, (splits, 1))])
        below, above = range(level), range(level, splits)
        if isinstance(family, jg.AdjacentCategory):
            rows += [-z[j:level].sum(axis=0) for j in below] + [z[level : j + 1].sum(axis=0) for j in above]
        else:
            reverse = getattr(family, "reverse", None)
            rows += [-z[j] for j in (below if reverse is False else below[-1:])] + [
                z[j] for j in (above if reverse else above[:1])
            ]
    return np.array(rows)


def can_rise(objective, A):
    return -linprog(-objective, -A, np.zeros(len(A)), bounds=(-1, 1)).fun > 1e-7


def small_tables(family, count):
    rng = np.random.default_rng(n_levels(family) + len(str(family)))
    while count:
        n, p = rng.integers(5, 15), rng.integers(1, 4)
        X = rng.integers(-1, 2, (n, p)).astype(float) if rng.random() < 0.6 else rng.normal(size=(n, p)).round(2)
        y = np.searchsorted([0] if n_levels(family) == 2 else [-1, 1], 2 * X.sum(axis=1) + rng.logistic(size=n))
        if len(set(y)) == n_levels(family) and np.linalg.matrix_rank(np.c_[np.ones(n), X]) == p + 1:
            count -= 1
            yield X, y


@over(ALL)
def test_status_and_signs_agree_with_linear_programming(family):
    statuses = set()
    for X, y in small_tables(family, 40):
        with quiet():
            fit = jg.fit_arrays(X, y, family)
        A = inequalities(family, X, y)
        assert fit.status == ("separation" if can_rise(A.sum(axis=0), A) else "ok"), (X, y)
        statuses.add(fit.status)
        if fit.status == "separation":
            moves = [(can_rise(axis, A), can_rise(-axis, A)) for axis in np.eye(A.shape[1])]
            want = [
                {(True, False): np.inf, (False, True): -np.inf, (True, True): np.nan}.get(move, 0) for move in moves
            ]
            np.testing.assert_array_equal(np.where(np.isfinite(fit.coef), 0, fit.coef), want, err_msg=str((X, y)))
            observed = fit.predict(kind="probs").to_numpy()[np.arange(len(y)), y]
            assert np.log(observed).sum() == pytest.approx(fit.loglik, abs=1e-8)
    assert statuses == {"ok", "separation"}


def with_pure_dummy(family):
    data = table(family).assign(d=lambda d: (d.index < 5).astype(int))
    data.loc[:4, "y"] = n_levels(family) - 1
    return data


@over(ALL)
def test_a_pure_dummy_diverges_and_the_rest_take_their_limits(family):
    data = with_pure_dummy(family)
    with pytest.warns(jg.FitWarning, match=r"Separation.*d'.*Firth\(\)"):
        fit = jg.fit("y ~ x + d", data, family)
    want = jg.fit("y ~ x", data[5:], family)
    assert (fit.status, fit.converged, fit.coef.iloc[-1]) == ("separation", False, np.inf)
    assert fit.tidy().iloc[-1].drop("estimate").isna().all()
    np.testing.assert_allclose(fit.tidy().loc[want.coef.index], want.tidy(), atol=1e-6)
    assert fit.loglik == pytest.approx(want.loglik)
    probs = fit.predict(data, kind="probs")
    np.testing.assert_allclose(probs[5:], want.predict(kind="probs"), atol=1e-7)
    np.testing.assert_array_equal(probs[:5], np.eye(n_levels(family))[[-1] * 5])
    assert "SEPARATION" in fit.summary()


def test_predictions_in_the_gap_have_no_single_limit():
    with quiet():
        fit = jg.fit("y ~ x", {"x": [1, 2, 3, 6, 7, 8], "y": [0, 0, 0, 1, 1, 1]}, "bernoulli")
    new = {"x": [-9, 3, 4.5, 6, np.nan]}
    np.testing.assert_array_equal([*fit.coef, fit.loglik], [-np.inf, np.inf, 0])
    np.testing.assert_array_equal(fit.predict(new), [0, 0, np.nan, 1, np.nan])
    np.testing.assert_array_equal(fit.predict(new, "link"), [-np.inf, -np.inf, np.nan, np.inf, np.nan])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_combination_of_columns_separates_a_large_table(dtype):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60_000, 2)).round(1), columns=["a", "x"]).assign(
        y=rng.integers(2, size=60_000)
    )
    data["b"] = 0.1 - data.a + np.where(data.index < 3, data.y - 0.5, 0)
    with quiet():
        fit = jg.fit("y ~ a + b + x", data, "bernoulli", dtype=dtype)
    assert fit.coef.tolist()[:3] == [-np.inf, np.inf, np.inf]
    assert fit.coef["x"] == pytest.approx(jg.fit("y ~ a + x", data[3:], "bernoulli").coef["x"], abs=1e-6)


@over(ALL)
def test_no_false_alarm(family):
    data, top = table(family, 900), n_levels(family) - 1
    strong = data.assign(y=np.searchsorted([0.0, 1.0][:top], data.x))
    for cut in range(top):
        nearest = (strong.x - cut).abs().nsmallest(6).index
        strong.loc[nearest, "y"] = 2 * cut + 1 - strong.y[nearest]
    rare = data.assign(y=np.where(data.index < 4, data.index % top + 1, 0))
    outlier = pd.concat([data, data[:1].assign(x=1e9, y=top)])
    fits = [jg.fit("y ~ x", case, family) for case in (strong, rare, outlier)]
    assert [fit.status for fit in fits] == ["ok"] * 3
    assert fits[0].coef.iloc[-1] > 10
    np.testing.assert_allclose(fits[2].coef, jg.fit("y ~ x", data, family).coef, atol=1e-6)


@pytest.mark.parametrize("far", [1e13, 1e36, 1e60])
def test_an_absurd_outlier_never_gives_a_wrong_slope(far):
    data = table(jg.Bernoulli())
    want, spoilt = jg.fit("y ~ x", data, "bernoulli"), pd.concat([data, data[:1].assign(x=far, y=1)])
    if far > 1e50:
        with pytest.raises(jg.ConvergenceError, match="far outlier"):
            jg.fit("y ~ x", spoilt, "bernoulli")
    np.testing.assert_allclose(jg.fit("y ~ x", spoilt, "bernoulli", max_iter=300).coef, want.coef, atol=1e-7)


@over(FIVE)
def test_a_repeated_column_is_aliased_as_in_r(family):
    data = table(family).assign(sum=lambda d: 0.1 * d.x - 3 * d.z + 1e6, one=1, zero=0.0)
    with pytest.warns(jg.FitWarning, match="Aliased.*'one', 'sum', 'zero'"):
        fit = jg.fit("y ~ one + x + z + sum + zero + g", data, family)
    want = jg.fit("y ~ x + z + g", data, family)
    assert {name.split(": ")[-1] for name in fit.aliased} == {"one", "sum", "zero"}
    assert fit.tidy().loc[fit.aliased].isna().all(axis=None)
    np.testing.assert_allclose(fit.tidy().drop(fit.aliased), want.tidy(), atol=1e-7)
    assert (fit.status, fit.df_resid, fit.aic) == ("ok", want.df_resid, pytest.approx(want.aic))
    np.testing.assert_allclose(fit.predict(data), want.predict(data), atol=1e-9)
    with pytest.warns(jg.FitWarning, match="depend on the aliased"):
        assert fit.predict(data[:2].assign(zero=[0, 1]), "probs").isna().any(axis=1).tolist() == [False, True]


@pytest.mark.parametrize("n", [300, 9000])
@over(FIVE)
def test_powers_of_a_year_are_not_aliased(family, n):
    data = table(family, n).assign(year=lambda d: 2000 + (5 * d.x).round())
    raw = jg.fit("y ~ year + I(year**2) + I(year**3)", data, family)
    want = jg.fit("y ~ t + I(t**2) + I(t**3)", data.assign(t=data.year - 2000), family)
    assert raw.aliased == []
    np.testing.assert_allclose(raw.tidy().iloc[-1], want.tidy().iloc[-1], rtol=1e-6)
    np.testing.assert_allclose(raw.predict(), want.predict(), atol=1e-7)


def test_a_rare_dummy_in_a_large_table_is_not_aliased():
    data = table(jg.Bernoulli(), 9000).assign(d=0.0)
    data.loc[[1, 2, 3], ["d", "y"]] = [[1e-9, 0], [1e-9, 1], [1e-9, 1]]
    fit = jg.fit("y ~ d", data, "bernoulli")
    assert fit.coef["Intercept"] + 1e-9 * fit.coef["d"] == pytest.approx(np.log(2))


def test_columns_that_differ_only_in_rows_of_weight_zero_are_aliased():
    data = table(jg.Bernoulli()).assign(x0=lambda d: d.x, x1=lambda d: d.x)
    data.loc[0, ["x1", "w"]] = 5, 0
    with quiet():
        assert jg.fit_arrays(data[["x0", "x1"]], data.y, "bernoulli", weights=data.w).aliased == ["x1"]
    assert_same_fit(
        jg.fit_arrays(data[["x0"]], data.y, "bernoulli", weights=data.w),
        jg.fit("y ~ x0", data[1:], "bernoulli", weights="w"),
    )


def test_more_columns_than_rows():
    with quiet():
        fit = jg.fit_arrays(np.random.default_rng(0).normal(size=(4, 6)), [0, 1, 0, 1], "bernoulli")
    assert (fit.aliased, fit.status, fit.loglik) == (["x3", "x4", "x5"], "separation", 0)


def test_a_reference_group_with_only_the_lowest_level():
    data = pd.DataFrame({"y": [0, 0, 0, 0, 0, 1, 1, 2, 2, 2, 3, 3], "b": [0] * 4 + [1] * 8})
    with quiet():
        fit = jg.fit("y ~ b", data, "cumulative")
    assert fit.status == "separation"
    np.testing.assert_allclose(fit.predict().iloc[[0, -1]], [[1, 0, 0, 0], [1 / 8, 2 / 8, 3 / 8, 2 / 8]], atol=1e-9)
