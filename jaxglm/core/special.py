"""Log-probability functions whose first and second derivatives stay accurate in both tails.

JAX's own `log_sigmoid`, `log_ndtr` and `log1mexp` lose their second derivatives there. Each `where`
below feeds a harmless value to the branch not taken, because autodiff multiplies that branch's
derivative by zero, and zero times infinity is NaN.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxglm.core.backend import Array, Scalar, namespace

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# x Phi(-x) / phi(x) - 1, in powers of 1 / x^2, highest first.
_NORMAL_TAIL_SERIES = [*((-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in range(16, 0, -1)), 0.0]
# log((1 - exp(-t)) / t) + t / 2, in powers of t^2, highest first.
_GUMBEL_TAIL_SERIES = [-1 / 9676800, 1 / 181440, -1 / 2880, 1 / 24, 0.0]
# Stirling's series, in powers of 1 / x^2, highest first. It is exact to rounding from `_STIRLING_FROM` on.
_STIRLING_SERIES = [1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12]
_STIRLING_FROM = 8
# ((1 + u) log(1 + u) - u) / u^2, in powers of u, highest first. It is exact to rounding up to `SMALL_GAP`.
_DEVIANCE_SERIES = [(-1) ** k / ((k + 1) * (k + 2)) for k in range(8, -1, -1)]
SMALL_GAP = 0.02


def inside(z: Array, bounds: tuple[float, float] | None) -> Array:
    """`z`, but NaN outside the `bounds`, and so are its derivatives there."""
    return z if bounds is None else z * namespace(z).where((z > bounds[0]) & (z < bounds[1]), 1, math.nan)


def stirling_error(x: Scalar) -> Array:
    """log Gamma(x), less (x - 1/2) log(x) - x + log(2 pi) / 2.

    A likelihood in these terms has no large terms that cancel. Its derivatives need only arithmetic and one logarithm,
    where XLA's digamma and trigamma functions are many times slower.
    """
    xp, small = namespace(x), x < _STIRLING_FROM
    near = xp.where(small, x, 1)
    shifted = near + _STIRLING_FROM
    inverse = 1 / xp.where(small, shifted, x)
    rising = math.prod((near + step for step in range(2, _STIRLING_FROM)), start=near + 1)
    recurrence = (
        (near + 0.5) * xp.log(shifted / near) - _STIRLING_FROM - xp.log(rising / shifted ** (_STIRLING_FROM - 1))
    )
    return inverse * _polynomial(_STIRLING_SERIES, inverse * inverse) + xp.where(small, recurrence, 0)


def half_poisson_deviance(gap: Array) -> Array:
    """(1 + gap) log(1 + gap) - gap, for a gap no larger than `SMALL_GAP`, where those terms would cancel."""
    return gap * gap * _polynomial(_DEVIANCE_SERIES, gap)


def _polynomial(coefficients: list[float], x: Array) -> Array:
    total = namespace(x).full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _magnitude(z: Array) -> Array:
    """`abs`, with the one-sided derivative at zero that matches a split on `z < 0`."""
    return jnp.where(z < 0, -z, z)


@jax.custom_jvp
def log1mexp(d: Array) -> Array:
    """log(1 - exp(d)) for d <= 0."""
    return jnp.where(d > -math.log(2), jnp.log(-jnp.expm1(d)), jnp.log1p(-jnp.exp(d)))


@jax.custom_jvp
def _log1mexp_slope(d: Array) -> Array:
    return -1 / jnp.expm1(jnp.where(d <= 0, -d, jnp.nan))


log1mexp.defjvps(lambda tangent, _, d: tangent * _log1mexp_slope(d))
_log1mexp_slope.defjvps(lambda tangent, slope, _: tangent * (slope * (1 - slope)))


@jax.custom_jvp
def log_logistic_cdf(z: Array) -> Array:
    return jnp.minimum(z, 0) - jnp.log1p(jnp.exp(-jnp.abs(z)))


@jax.custom_jvp
def _logistic_sf(z: Array) -> Array:
    return 1 / (1 + jnp.exp(z))


def _logistic_sf_jvp(tangent: Array, sf: Array, z: Array) -> Array:
    return tangent * (-sf * jnp.where(z < 0, jnp.exp(jnp.minimum(z, 0)) * sf, 1 - sf))


log_logistic_cdf.defjvps(lambda tangent, _, z: tangent * _logistic_sf(z))
_logistic_sf.defjvps(_logistic_sf_jvp)


def _normal_tail(z: Array) -> tuple[Array, Array, Array]:
    """Where z is far below zero; there, x Phi(-x) / phi(x) - 1 at x = -z; elsewhere, Phi(-|z|)."""
    far = z < (-12 if z.dtype == jnp.float64 else -6)  # from here the series is exact to rounding
    shortfall = _polynomial(_NORMAL_TAIL_SERIES, 1 / jnp.where(far, z * z, 1e2))
    return far, shortfall, lax.erfc(_magnitude(z) * math.sqrt(0.5)) / 2


@jax.custom_jvp
def log_normal_cdf(z: Array) -> Array:
    far, shortfall, tail = _normal_tail(z)
    lower = jnp.log(jnp.where(far, (1 + shortfall) / (-z * _ROOT_TWO_PI), tail)) - jnp.where(far, z * z / 2, 0)
    return jnp.where(z < 0, lower, jnp.log1p(-tail))


@jax.custom_jvp
def _inverse_mills(z: Array) -> Array:
    """phi(z) / Phi(z)."""
    far, shortfall, tail = _normal_tail(z)
    density = jnp.exp(-z * z / 2) / _ROOT_TWO_PI
    return jnp.where(far, -z, density) / jnp.where(far, 1 + shortfall, jnp.where(z < 0, tail, 1 - tail))


def _inverse_mills_jvp(tangent: Array, mills: Array, z: Array) -> Array:
    far, shortfall, _ = _normal_tail(z)
    return tangent * (mills * jnp.where(far, mills * shortfall, -(z + mills)))  # z + mills cancels far out


log_normal_cdf.defjvps(lambda tangent, _, z: tangent * _inverse_mills(z))
_inverse_mills.defjvps(_inverse_mills_jvp)


def log_cauchy_cdf(z: Array) -> Array:
    tail = jnp.arctan2(jnp.ones_like(z), _magnitude(z)) / math.pi
    return jnp.where(z < 0, jnp.log(jnp.where(z < 0, tail, 1)), jnp.log1p(-tail))


def log_gumbel_min_cdf(z: Array) -> Array:
    """log(1 - exp(-exp(z)))."""
    far = z < -3
    t = jnp.exp(jnp.where(z < 7, z, 7))  # from 7 on, the result underflows to zero
    series = z - t / 2 + _polynomial(_GUMBEL_TAIL_SERIES, t * t)
    return jnp.where(far, series, jnp.log1p(-jnp.exp(-jnp.where(far, 1, t))))


def log_gumbel_min_sf(z: Array) -> Array:
    """-exp(z), with a finite derivative where it overflows."""
    overflows = z > 0.99 * math.log(jnp.finfo(z.dtype).max)
    return jnp.where(overflows, -jnp.inf, -jnp.exp(jnp.where(overflows, 0, z)))


def log_gumbel_max_cdf(z: Array) -> Array:
    return log_gumbel_min_sf(-z)


def log_gumbel_max_sf(z: Array) -> Array:
    return log_gumbel_min_cdf(-z)
