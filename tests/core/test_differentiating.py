"""Derivatives of a fit, against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxglm as jg
from tests.core.test_functional import arrays
from tests.support import gradient

pytestmark = pytest.mark.usefixtures("x64")


def assert_differentiable(summary, at, rtol=1e-5):
    """The reverse mode transposes the forward one, so it exercises both. One program gives every number."""

    @jax.jit
    def both(at):
        return jax.jacrev(lambda at: (summary(at),) * 2, has_aux=True)(at)

    slopes, value = both(np.asarray(at, float))
    assert np.isfinite(value).all()
    want = gradient(lambda at: both(at)[1], at, 1e-4)
    assert np.abs(want).max() > 1e-2
    np.testing.assert_allclose(slopes, want, rtol=rtol, atol=1e-6)
    return value


def numbers(found):
    return jnp.concatenate([found.params, found.loglik[None], found.cov.diagonal()])


def test_in_the_data_in_both_modes():
    family = jg.Cumulative("probit")
    X, y, weights, offset = arrays(family)

    @jax.jit
    def summary(X, weights, offset):
        found = jg.core.fit(X, y, family, 3, weights, offset, nonparallel=["x1"], scale="~ x0")
        return found.params.sum() + found.loglik / 100 + found.cov[3, 3]

    rng = np.random.default_rng(1)
    point, direction = (X, weights, offset), tuple(rng.normal(size=part.shape) for part in (X, weights, offset))
    up, down = (summary(*(a + h * d for a, d in zip(point, direction, strict=True))) for h in (1e-5, -1e-5))
    backward = sum(jnp.vdot(g, d) for g, d in zip(jax.grad(summary, (0, 1, 2))(*point), direction, strict=True))
    np.testing.assert_allclose([jax.jvp(summary, point, direction)[1], backward], (up - down) / 2e-5, rtol=1e-5)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_in_the_strength_of_an_elastic_net(l1_ratio):
    X, y, weights, _ = arrays(jg.Bernoulli())
    X = np.column_stack([3 * X + 1, np.cos(np.arange(len(y))) / 20])

    def summary(at):
        found = jg.core.fit(X, y, "bernoulli", 2, weights + at[1], penalty=jg.ElasticNet(at[0], l1_ratio))
        return jnp.append(found.params, found.loglik)

    assert (assert_differentiable(summary, [0.05, 0.0])[3] == 0) == (l1_ratio > 0)


def test_under_firth_on_separated_data():
    x = np.linspace(-1, 2, 10)

    def summary(at):
        X, weights = (x + at[0] * x**2)[:, None], 1 + at[1] * x
        return numbers(jg.core.fit(X, x > 0.4, "bernoulli", 2, weights, penalty=jg.Firth()))

    assert_differentiable(summary, [0.1, 0.2])


def test_in_a_value_that_a_family_closes_over():
    X, y, *_ = arrays(jg.Cumulative())

    def summary(at):
        student = jg.Custom(lambda eta, y: -(at[0] + 1) / 2 * jnp.log1p((y - eta[0]) ** 2 / at[0]))
        return numbers(jg.core.fit(X, y + at[1] * X[:, 0] ** 2, student))

    assert_differentiable(summary, [4.0, 0.1])


def test_in_a_value_that_a_link_closes_over():
    X, y, *_ = arrays(jg.Cumulative())

    def summary(at):
        def log_cdf(z):
            return at[0] * jax.nn.log_sigmoid(z)

        skewed = jg.Link(log_cdf, lambda z: jnp.log(-jnp.expm1(log_cdf(z))))
        return numbers(jg.core.fit(X, y, jg.Cumulative(skewed), 3))

    assert_differentiable(summary, [1.5])


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.jacrev])
def test_a_failed_member_adds_nothing_to_a_derivative(derivative):
    X, y, weights, _ = arrays(jg.Bernoulli())
    members = np.array([y, X[:, 0] > 0, y + 5])  # healthy, separated, and out of range

    def total(shared):
        found = jax.vmap(lambda y: jg.core.fit(X + shared[0] * X**2, y, "bernoulli", 2, weights + shared[1]))(members)
        return jnp.nansum(jax.vmap(numbers)(found) ** 2), (found.status, jnp.sum(jax.vmap(numbers)(found)[0] ** 2))

    both = jax.jit(derivative(total, has_aux=True))
    slopes, (status, _) = both(np.zeros(2))
    assert (status != 0).tolist() == [False, True, True]
    np.testing.assert_allclose(slopes, gradient(lambda at: both(at)[1][1], np.zeros(2)), rtol=1e-6)
