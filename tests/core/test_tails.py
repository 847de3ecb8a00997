"""Values and derivatives against mpmath, far into both tails."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import jaxglm as jg
from jaxglm.core.links import as_link
from tests.support import ALL, LINKS, n_levels, over

pytestmark = pytest.mark.usefixtures("x64")

# Each gives F(z) and 1 - F(z), neither by subtraction from 1.
TAILS = {
    "logit": lambda z: (1 / (1 + mp.exp(-z)), 1 / (1 + mp.exp(z))),
    "probit": lambda z: (mp.ncdf(z), mp.ncdf(-z)),
    "cloglog": lambda z: (-mp.expm1(-mp.exp(z)), mp.exp(-mp.exp(z))),
    "loglog": lambda z: (mp.exp(-mp.exp(-z)), -mp.expm1(-mp.exp(-z))),
    "cauchit": lambda z: (mp.atan2(1, -z) / mp.pi, mp.atan2(1, z) / mp.pi),
}
GRID = np.array([0, 1e-9, 0.5, 2.999, 3.001, 5.9, 6.5, 7.1, 10, 11.99, 12.01, 20.5, 35, 100, 700])


def exact_log_side(link, side, z):
    own, other = TAILS[link](z)[:: 1 if side == 0 else -1]
    return mp.log(own) if own < 0.5 else mp.log1p(-other)


@pytest.mark.parametrize("side", [0, 1], ids=["cdf", "sf"])
@pytest.mark.parametrize("link", LINKS)
def test_link(link, side):
    points = np.r_[-GRID[1:], GRID]

    def value(z):
        return as_link(link).log_side(z, jnp.asarray(side == 0))

    got = jax.jit(jax.vmap(lambda z: jnp.stack([value(z), jax.grad(value)(z), jax.grad(jax.grad(value))(z)])))(points)
    with mp.workdps(360):
        want = [[float(d) for d in mp.diffs(lambda z: exact_log_side(link, side, z), mp.mpf(z), 2)] for z in points]
    np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-300)


@pytest.mark.parametrize("link", LINKS)
def test_link_in_float32(link):
    points = np.r_[-GRID[1:-2], GRID[:-2]]
    curvature = jax.jit(jax.vmap(jax.grad(jax.grad(as_link(link).log_cdf))))
    single = curvature(points.astype(np.float32))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, curvature(points), rtol=2e-4, atol=1e-30)


def exact_loglik(family, params, x, y):
    if isinstance(family, jg.Categorical):
        scores = [0, params[0] + params[2] * x, params[1] + params[3] * x]
        return -mp.log1p(sum(mp.exp(score - scores[y]) for level, score in enumerate(scores) if level != y))
    if isinstance(family, jg.Bernoulli):
        return exact_log_side(family.link, 1 - y, params[0] + params[1] * x)
    z = [params[0] - params[2] * x, params[1] - params[2] * x]
    (F0, S0), (F1, S1) = TAILS[family.link](z[0]), TAILS[family.link](z[1])
    if isinstance(family, jg.Cumulative):
        shares = [F0, F1 - F0 if F0 < 0.5 else S0 - S1, S1]
    elif isinstance(family, jg.AdjacentCategory):
        shares = [F0 * F1, S0 * F1, S0 * S1]
    else:
        shares = [F0 * F1, S0 * F1, S1] if family.reverse else [F0, S0 * F1, S0 * S1]
    return -mp.log1p(sum(share for level, share in enumerate(shares) if level != y) / shares[y])


@over(ALL)
def test_every_probability_agrees_with_the_likelihood(family):
    levels = family.fixed_levels or 5
    params = np.r_[np.linspace(-3, 2, levels - 1), [1.0, -0.5, 2.0, 0.3][: (levels - 1) ** family.slopes_per_level]]
    x, y = (part.ravel() for part in np.meshgrid(np.r_[-GRID, GRID, -1e4, 1e4], np.arange(levels)))
    want = np.exp(jg.core.loglik_rows(params, x[:, None], y, family))
    got = np.asarray(jg.core.probs(params, x[:, None], None, family))[np.arange(len(y)), y]
    np.testing.assert_allclose(got, want, 1e-11, 1e-300, equal_nan=False)


@over(ALL)
def test_row_loglik_score_and_hessian(family):
    params = {2: [0.25, 1.0], 3: [-0.5, 0.75, 1.0] + [-0.5] * family.slopes_per_level}[n_levels(family)]
    axes = np.eye(len(params), dtype=int)

    @jax.jit
    def computed(x, y):
        return [
            f(jnp.array(params), x.reshape(1, 1), y.reshape(1), family)
            for f in (jg.core.loglik, jg.core.score, jg.core.hessian)
        ]

    for x in (-300.0, -30.0, -4.0, 0.25, 9.0, 30.0, 300.0):
        for y in range(n_levels(family)):
            with mp.workdps(40 + abs(x) / 2):

                def derivative(orders, x=x, y=y):
                    return float(mp.diff(lambda *p: exact_loglik(family, p, x, y), params, tuple(orders)))

                want = (
                    derivative(0 * axes[0]),
                    [derivative(a) for a in axes],
                    [[derivative(a + b) for b in axes] for a in axes],
                )
            for got, exact in zip(computed(np.float64(x), np.int32(y)), want, strict=True):
                # Entries are sums over the splits, so they are accurate relative to the largest of them.
                np.testing.assert_allclose(
                    got, exact, rtol=1e-9, atol=1e-8 * np.abs(exact).max() + 1e-300, err_msg=f"{x=}, {y=}"
                )
