"""Links: a distribution function F, given in log space."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from jaxglm.core import special
from jaxglm.core.backend import Array, namespace
from jaxglm.core.snapshot import FunctionChange, Snapshot
from jaxglm.errors import DataError, check_choice

Elementwise = Callable[[Array, Array], Array]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _stored(function: Elementwise, z: Array, side: Array) -> Array:
    """`function` of a finite z. Its value and each derivative end in a division, which XLA never repeats.

    Otherwise every loop that reads one gets a copy of the whole link, which can take seconds to compile.
    """
    return function(z, side) / (1 + 0 * z)


@_stored.defjvp
def _stored_jvp(
    function: Elementwise, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    def slope(z: Array, side: Array) -> Array:
        return jax.jvp(lambda z: function(z, side), (z,), (jnp.ones_like(z),))[1]

    return _stored(function, *primals), tangents[0] * _stored(slope, *primals)


def _logit(p: Array) -> Array:
    return namespace(p).log(p / (1 - p))


@dataclass(frozen=True, repr=False)
class Link:
    """A link of your own: the distribution function F that turns a linear predictor z into a probability, `p = F(z)`.

    `Bernoulli` and the ordinal families take one in place of a link's name. Both tails are given as logs, by
    elementwise JAX functions, so that no small probability is lost to rounding.

    Args:
        log_cdf: log F(z).
        log_sf: log(1 - F(z)), written to stay accurate where F is near 1.
        name: For summaries.
        quantile: A rough inverse of F, for NumPy and JAX arrays. It only gives starting values.

    Examples:
        >>> import jaxglm as jg
        >>> from jax.nn import log_sigmoid
        >>> steep = jg.Link(lambda z: log_sigmoid(2 * z), lambda z: log_sigmoid(-2 * z), name="steep")
        >>> print(f"{jg.core.probs([0.0, 1.0], [[1.0]], None, jg.Bernoulli(steep), n_levels=2)[0, 1]:.3f}")
        0.881
    """

    log_cdf: Callable[[Array], Array]
    log_sf: Callable[[Array], Array]
    name: str = "custom"
    quantile: Callable[[Array], Array] = _logit

    def __repr__(self) -> str:
        return repr(self.name)

    def with_functions(self, change: FunctionChange) -> "Link":
        """The link with `change` applied to its two tails."""
        return replace(self, log_cdf=change(self.log_cdf, (np.zeros(()),)), log_sf=change(self.log_sf, (np.zeros(()),)))

    @property
    def _is_traced(self) -> bool:
        """Whether it closes over traced values, which a custom derivative rule would not see."""
        return any(isinstance(tail, Snapshot) and tail.traced for tail in (self.log_cdf, self.log_sf))

    def _evaluated(self, function: Elementwise, z: Array, side: Array) -> Array:
        return function(z, side) if self._is_traced else _stored(function, z, side)

    def log_side(self, z: Array, below: Array) -> jax.Array:
        """log F(z) where `below`, else log(1 - F(z)). An infinite `z` gives the limit."""
        infinite = jnp.isinf(z)
        limit = jnp.where((z > 0) == below, 0, -jnp.inf).astype(z.dtype)
        return jnp.where(infinite, limit, self._evaluated(self._log_side, jnp.where(infinite, 0, z), below))

    def _log_side(self, z: Array, below: Array) -> Array:
        return jnp.where(below, self.log_cdf(jnp.where(below, z, 0)), self.log_sf(jnp.where(below, 0, z)))

    def log_between(self, lower: Array, upper: Array) -> Array:
        """log(F(upper) - F(lower)), as a difference of whichever tails are the smaller."""
        below = lower <= -upper
        larger = self.log_side(jnp.where(below, upper, lower), below)
        smaller = self.log_side(jnp.where(below, lower, upper), below)
        return larger + special.log1mexp(jnp.where(smaller == -jnp.inf, smaller, smaller - larger))

    def log_odds(self, z: Array) -> Array:
        """log(F(z) / (1 - F(z)))."""
        infinite = jnp.isinf(z)
        odds = self._evaluated(lambda z, _: self.log_cdf(z) - self.log_sf(z), jnp.where(infinite, 0, z), infinite)
        return jnp.where(infinite, z, odds)


class _Symmetric(Link):
    """One evaluation serves both tails."""

    def _log_side(self, z: Array, below: Array) -> Array:
        return self.log_cdf(jnp.where(below, z, -z))


class _Logit(_Symmetric):
    """Identities of the logistic distribution leave its derivatives free of logarithms."""

    def log_side(self, z: Array, below: Array) -> jax.Array:
        return jnp.asarray(self._log_side(z, below))

    def log_between(self, lower: Array, upper: Array) -> Array:
        return self.log_cdf(upper) + self.log_cdf(-lower) + special.log1mexp(lower - upper)

    def log_odds(self, z: Array) -> Array:
        return z


@dataclass(frozen=True)
class _Mirror:
    """log(1 - F) of a symmetric F. Unlike a closure, it survives pickling as an equal value."""

    log_cdf: Callable[[Array], Array]

    def __call__(self, z: Array) -> Array:
        return self.log_cdf(-z)


def _rough_probit(p: Array) -> Array:
    return 4.91 * (p**0.14 - (1 - p) ** 0.14)


def _cloglog(p: Array) -> Array:
    xp = namespace(p)
    return xp.log(-xp.log1p(-p))


def _loglog(p: Array) -> Array:
    return -_cloglog(1 - p)


def _cauchit(p: Array) -> Array:
    xp = namespace(p)
    return xp.tan(xp.pi * (p - 0.5))


_LINKS = {
    link.name: link
    for link in (
        _Logit(special.log_logistic_cdf, _Mirror(special.log_logistic_cdf), "logit"),
        _Symmetric(special.log_normal_cdf, _Mirror(special.log_normal_cdf), "probit", _rough_probit),
        Link(special.log_gumbel_min_cdf, special.log_gumbel_min_sf, "cloglog", _cloglog),
        Link(special.log_gumbel_max_cdf, special.log_gumbel_max_sf, "loglog", _loglog),
        _Symmetric(special.log_cauchy_cdf, _Mirror(special.log_cauchy_cdf), "cauchit", _cauchit),
    )
}


#: The values of z that give a probability, under the links for risk ratios and risk differences.
RISK_BOUNDS = {"log": (-np.inf, 0.0), "identity": (0.0, 1.0)}


def _log_risk(z: Array) -> Array:
    return special.inside(z, RISK_BOUNDS["log"])


def _risk(z: Array) -> Array:
    return special.inside(z, RISK_BOUNDS["identity"])


_RISK_LINKS = {
    "log": Link(_log_risk, lambda z: special.log1mexp(_log_risk(z)), "log", lambda p: namespace(p).log(p)),
    "identity": Link(lambda z: jnp.log(_risk(z)), lambda z: jnp.log1p(-_risk(z)), "identity", lambda p: p),
}


def _checked(link: Link) -> Link:
    """Functions that are not the two tails of one distribution would give a fit that means nothing."""
    try:
        with jax.ensure_compile_time_eval():
            z = jnp.asarray(np.linspace(-1, 1, 5))
            jax.eval_shape(lambda z: (link.log_cdf(z), link.log_sf(z)), z)
            tails = link.log_cdf(z), link.log_sf(z)
        if any(isinstance(tail, Tracer) for tail in tails):  # their values are not known yet
            return link
        lower, upper = np.exp(tails)
    except (TypeError, ValueError) as error:
        raise DataError(f"log_cdf and log_sf must be elementwise JAX functions: {error}") from error
    if not (np.allclose(lower + upper, 1, atol=1e-4) and lower.shape == z.shape and (np.diff(lower) > 0).all()):
        raise DataError(
            f"log_cdf and log_sf must be the logs of F and 1 - F, for an increasing F. From -1 to 1 they give "
            f"F = {lower.round(3)} and 1 - F = {upper.round(3)}."
        )
    return link


def as_link(link: str | Link, for_risks: bool = False) -> Link:
    """The link that the user means. Only a model `for_risks` may have one whose F is valid for just some z."""
    if isinstance(link, Link):
        return link if isinstance(link.log_cdf, Snapshot) else _checked(link)
    known = _LINKS | _RISK_LINKS if for_risks else _LINKS
    check_choice("link", link, known)
    return known[link]
