"""The likelihood, its derivatives and the fit, for models without options."""

import jax
import numpy as np
import pytest

import jaxglm as jg
from tests.support import ALL, FIVE, MIXED, n_levels, over, table, textbook_probs


def arrays(family, n=80, seed=0):
    data = table(family, n, seed)
    offset = None if family.slopes_per_level else 0.3 * np.sin(np.arange(n))
    return data[["x", "z"]].to_numpy(), data.y.to_numpy(), data.w.to_numpy(float), offset


def some_params(family, levels, n_columns):
    n_slopes = n_columns * (levels - 1 if family.slopes_per_level else 1)
    return np.r_[np.linspace(-1, 1, levels - 1), 0.3 * np.cos(np.arange(n_slopes))]


def assert_exact_derivatives(family, params, X, y, **options):
    def total(params):
        return jg.core.loglik(params, X, y, family, **options)

    @jax.jit
    def both(params):
        assembled = [f(params, X, y, family, **options) for f in (jg.core.score, jg.core.hessian)]
        return assembled, [jax.grad(total)(params), jax.hessian(total)(params)]

    for got, want in zip(*both(params), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-11)


@over(ALL)
def test_likelihood_follows_the_definition_and_derivatives_follow_it(family, x64):
    X, y, weights, offset = arrays(family)
    params = some_params(family, n_levels(family), 2)
    want = textbook_probs(family, params, X, 0 if offset is None else offset)
    probs, rows = jax.jit(
        lambda p: [f(p, X, y, family, None, weights, offset) for f in (jg.core.probs, jg.core.loglik_rows)]
    )(params)
    np.testing.assert_allclose(probs, want, rtol=1e-9)
    np.testing.assert_allclose(rows, weights * np.log(want[np.arange(len(y)), y]), rtol=1e-9)
    assert_exact_derivatives(family, params, X, y, weights=weights, offset=offset)


@pytest.mark.parametrize(("levels", "n_columns"), [(4, 9), (15, 3), (3, 0)])
@over(FIVE[1:3])
def test_derivatives_with_many_levels_or_columns(family, levels, n_columns, x64):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, n_columns)), rng.integers(levels, size=60)
    assert_exact_derivatives(family, some_params(family, levels, n_columns), X, y)


@over(MIXED)
def test_fit_under_vmap_equals_single_fits_and_flags_bad_members(family, x64):
    X, y, weights, _ = (np.array(part) for part in zip(*(arrays(family, seed=seed) for seed in range(5)), strict=True))
    X[2, :, 1] = 3 * X[2, :, 0]
    X[3, :, 0] = y[3]
    y[4] = 0
    found = jax.jit(jax.vmap(lambda X, y, w: jg.core.fit(X, y, family, n_levels(family), w)))(X, y, weights)
    assert (found.status != 0).tolist() == [False, False, True, True, True]
    assert np.isnan(found.params[2:]).all()
    for member in range(2):
        single = jg.fit_arrays(X[member], y[member], family, weights=weights[member])
        np.testing.assert_allclose((found.params[member] - single.coef.to_numpy()) / single.se.to_numpy(), 0, atol=1e-7)
        np.testing.assert_allclose(found.cov[member], single.cov, rtol=1e-5, atol=1e-9)
        np.testing.assert_allclose(found.loglik[member], single.loglik, rtol=1e-12)


def test_fit_follows_float32_when_x64_is_off():
    X, y, *_ = arrays(jg.Cumulative(), 2000)
    with jax.enable_x64(False):
        found = jg.core.fit(X * [1e3, 1e-3] + [50, 0], y, "cumulative")
    want = jg.fit_arrays(X * [1e3, 1e-3] + [50, 0], y, "cumulative")
    assert (found.params.dtype, found.status) == (np.float32, 0)
    np.testing.assert_allclose((np.asarray(found.params) - want.coef) / want.se, 0, atol=1e-3)


def test_fit_with_a_large_matrix_and_a_far_outlier(x64):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 70))
    y = (X[:, 0] + rng.logistic(size=600) > 0).astype(int)
    X[0, 0], y[0] = 1e5, 1
    found = jax.vmap(lambda y: jg.core.fit(X, y, "bernoulli"))(np.array([y, 1 - y]))
    assert found.status.tolist() == [0, 0]
    np.testing.assert_allclose(found.params[0], jg.fit_arrays(X, y, "bernoulli").coef, atol=1e-7)


def test_bad_values_give_nan_unless_their_weight_is_zero(x64):
    X, y, params = np.array([[1.0], [np.nan], [2.0]]), np.array([0, 1, 7]), np.array([0.0, 1.0, 0.5])
    for weights in ([1, 1, 0], [1, 0, 1], [-1, 0, 0]):
        assert np.isnan(jg.core.loglik(params, X, y, "cumulative", weights=np.array(weights)))
    assert jg.core.loglik(params, X, y, "cumulative", weights=np.array([1, 0, 0])) == pytest.approx(
        -np.log1p(np.exp(0.5))
    )


def test_wrong_shapes_are_refused():
    X, y = np.ones((4, 2)), np.array([0, 1, 2, 1])
    with pytest.raises(jg.DataError, match="need 3 values"):
        jg.core.loglik(np.zeros(4), X, y, "bernoulli")
    with pytest.raises(jg.DataError, match="weights has shape"):
        jg.core.score(np.zeros(4), X, y, "cumulative", weights=np.ones(3))
    with pytest.raises(jg.DataError, match="Pass n_levels"):
        jax.jit(lambda y: jg.core.fit(X, y, "cumulative"))(y)
