"""A user's function is read when it is passed."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxglm as jg
from jaxglm.core.families import as_family
from tests.support import NEGATIVE_BINOMIAL

pytestmark = pytest.mark.usefixtures("x64")
X, Y, PARAMS = np.array([[0.5], [1.0], [2.0]]), np.array([1.0, 0.0, 1.0]), np.array([0.1, 0.2])
SQUARES = ((Y - PARAMS[0] - PARAMS[1] * X[:, 0]) ** 2).sum()
FACTOR = np.array([2.0])

#: How to hold the number 2, and how a function reads it.
HOLDERS = {
    "float": (lambda: [2.0], lambda held: held[0]),
    "numpy": (lambda: np.array([2.0, 0.0]), lambda held: jnp.sum(held)),
    "numpy scalar": (lambda: np.array(2.0), lambda held: held),
    "jax": (lambda: [jnp.array([2.0, 0.0])], lambda held: held[0].sum()),
    "inner jit": (lambda: np.array([2.0, 0.0]), lambda held: jax.jit(lambda one: (one * held).sum())(1.0)),
}


def reads_a_global(eta, y):
    return -FACTOR[0] * (y - eta[0]) ** 2


def log_laplace_cdf(z):
    return jnp.where(z < 0, z - jnp.log(2), jnp.log1p(-jnp.exp(-jnp.abs(z)) / 2))


def log_laplace_sf(z):
    return log_laplace_cdf(-z)


@pytest.mark.parametrize("holder", HOLDERS)
def test_each_call_reads_the_variables_and_a_snapshot_keeps_them(holder):
    make, read = HOLDERS[holder]
    held = make()
    family = jg.Custom(lambda eta, y: -((y - eta[0]) ** 2) * read(held))
    kept = as_family(family)
    assert jg.core.loglik(PARAMS, X, Y, family) == pytest.approx(-2 * SQUARES)
    held[0 if np.ndim(held) else ()] *= 3
    assert jg.core.loglik(PARAMS, X, Y, family) == pytest.approx(-6 * SQUARES)
    # This program is compiled only after the change.
    assert jg.core.loglik_rows(PARAMS, X, Y, kept).sum() == pytest.approx(-2 * SQUARES)


def test_a_link_is_read_at_each_call():
    slope = np.array(1.0)
    family = jg.Bernoulli(jg.Link(lambda z: jax.nn.log_sigmoid(z * slope), lambda z: jax.nn.log_sigmoid(-z * slope)))
    for value in (1.0, 3.0):
        slope[()] = value
        want = jg.core.loglik(value * PARAMS, X, Y, "bernoulli")
        assert jg.core.loglik(PARAMS, X, Y, family) == pytest.approx(want)


def test_a_function_may_close_over_a_random_key():
    def loglik(key):
        return jg.core.loglik(PARAMS, X, Y, jg.Custom(lambda eta, y: -((y - eta[0]) ** 2) * jax.random.uniform(key)))

    for key in map(jax.random.key, (0, 1)):
        assert loglik(key) == pytest.approx(-jax.random.uniform(key) * SQUARES)


def test_equal_functions_reuse_a_program(compilations):
    def loglik(factor):
        return jg.core.loglik(PARAMS, X, Y, jg.Custom(lambda eta, y: -factor * (y - eta[0]) ** 2))

    loglik(5.0), jax.grad(loglik)(5.0)
    compilations.clear()
    np.testing.assert_allclose([loglik(5.0), jax.grad(loglik)(7.0)], [-5 * SQUARES, -SQUARES])
    assert not compilations


def test_no_tracer_outlives_its_transformation():
    def loglik(slope):
        link = jg.Link(lambda z: jax.nn.log_sigmoid(slope * z), lambda z: jax.nn.log_sigmoid(-slope * z))
        return jg.core.loglik(PARAMS, X, Y, jg.Bernoulli(link))

    with jax.checking_leaks():
        assert jax.grad(loglik)(1.0) == pytest.approx(jg.core.score(PARAMS, X, Y, "bernoulli") @ PARAMS)


@pytest.mark.parametrize("family", [NEGATIVE_BINOMIAL, jg.Cumulative(jg.Link(log_laplace_cdf, log_laplace_sf))])
def test_a_snapshot_survives_pickling(family):
    kept, params = as_family(family), np.array([0.1, 0.5, 0.2])
    restored = pickle.loads(pickle.dumps(kept))
    assert restored == kept
    # The restored family goes first, so that it cannot borrow a program.
    got = jg.core.loglik(params, X, Y, restored, 3)
    assert got == pytest.approx(jg.core.loglik_rows(params, X, Y, family, 3).sum())


def test_an_unpickled_function_whose_variable_has_changed_is_refused(monkeypatch):
    pickled = pickle.dumps(as_family(jg.Custom(reads_a_global)))
    monkeypatch.setitem(globals(), "FACTOR", np.array([3.0]))
    with pytest.raises(jg.DataError, match="reads_a_global reads a variable that has changed"):
        jg.core.loglik(PARAMS, X, Y, pickle.loads(pickled))


def test_a_snapshot_serves_in_another_precision():
    kept = as_family(jg.Custom(reads_a_global))
    with jax.enable_x64(False):
        got = jg.core.loglik(PARAMS, X, Y, kept)
    assert (got.dtype, float(got)) == (np.float32, pytest.approx(-2 * SQUARES))
