"""The tails of a candidate's score under the null fit, by the saddlepoint approximation.

The score is a sum over independent rows, each of which takes a value for every response that it might have had. So
its cumulant generating function follows from the family's own probabilities. For a rare candidate, the rows that are
not carriers add little each, and count as one normal term.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxglm.core.backend import Array
from jaxglm.core.form import ModelForm
from jaxglm.core.rows import Rows
from jaxglm.inference.scan.null import NullModel

#: Within this many standard deviations the normal approximation is kept.
CENTRE = 2
_COUNTS = 96
_MOST_STEPS = 60
# Where the p-value is over about 0.001, a sample of the rows gives that of a common candidate to a percent or two.
_SAMPLE, _SAMPLED_UP_TO = 1024, 3.3
# The relative error of a normal p-value that is not worth correcting.
_NEGLIGIBLE = 0.02


@dataclass(frozen=True)
class Saddlepoint:
    null: NullModel

    @property
    def applies(self) -> bool:
        family = self.null.model.form.family
        is_discrete = (family.counts_events or not family.numeric) and not family.has_dispersion
        return is_discrete and self.null.has_one_slope and not self.null.model.form.may_cross

    def log_p(self, z: float, values: np.ndarray, rows: np.ndarray | None = None) -> float:
        """The log of the chance of a score at least `z` standard deviations from zero, in either direction.

        The candidate has these `values` in `rows` and is zero elsewhere. By default they are for all the rows.
        """
        null, normal = self.null, math.log(2) + float(special.log_ndtr(-abs(z)))
        at = slice(None) if rows is None else rows
        _, variance, slopes = null.efficient(values @ null.terms.linear[at], values**2 @ null.terms.curvature[at])
        if not variance > 0:
            return normal
        jump = (max(values.max(), 0) - min(values.min(), 0)) * self._widest_jump
        if (z**6 / 72 + z**4 / 24) * jump**2 < _NEGLIGIBLE * variance:
            return normal

        observed, copies = abs(z) * math.sqrt(variance), null.weights[at]
        if (
            rows is None
            and abs(z) < _SAMPLED_UP_TO
            and len(values) > 2 * _SAMPLE
            and self._is_sampled(jump**2 / variance)
        ):
            at, copies = self._sample
            values = values[at]
        form, possible = null.model.form, None if null.possible is None else null.possible[:, at]
        explained = form.predictors(null.model.spec.expand(slopes), Rows(null.rows.X[:, at]))
        log_probs, own, shared = null.per_row(_outcomes, null.predictors[:, at], self._along(at), explained, possible)
        probs, scores, rest = np.exp(log_probs), own * values - shared, 0.0
        scores -= (probs * scores).sum(axis=0)
        shares = copies * (probs * scores**2).sum(axis=0)
        if rows is not None:
            rest = max(slopes @ null.score_and_information[1] @ slopes - (probs * shared**2).sum(axis=0) @ copies, 0)
        elif not isinstance(at, slice):  # the sample gives the shape of the distribution, but not its variance
            copies = copies * variance / shares.sum()
        step = min(_spacing(values, rows is not None) * (shares @ self._jumps[at]) / shares.sum(), observed)
        upper, lower = (log_tail(sign * scores, log_probs, copies, rest, observed, step) for sign in (1, -1))
        return min(float(np.logaddexp(upper, lower)), 0)

    def _is_sampled(self, largest_share: float) -> bool:
        """Whether no row has so large a share in the variance that a sample could miss it.

        The variance of a sample is scaled to the observed information, which is the true one for a canonical link.
        """
        return largest_share < 1 / 4 and self.null.model.form.canonical

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows at even steps of their information, and the number of units that each stands for."""
        information = np.abs(self.null.terms.curvature)
        step = information.sum() / _SAMPLE
        rows = information.cumsum().searchsorted(step * (np.arange(_SAMPLE) + 0.5))
        return rows, self.null.weights[rows] * step / information[rows]

    def log_p_of_column(self, z: float, column: np.ndarray) -> float:
        """`log_p` from a value for every row, measured from the usual one, which the intercept absorbs."""
        values = np.array(column, float)
        if self.null.model.design.intercept:
            values -= np.sort(values[:: max(len(values) // 256, 1)])[min(len(values), 256) // 2]
        return self.log_p(z, values)

    def _along(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.broadcast_to(self.null.shift, self.null.predictors[:, rows].shape)

    @cached_property
    def _jumps(self) -> np.ndarray:
        """The most that each row's score changes from one response to the next."""
        null = self.null
        return null.per_row(_jumps, null.predictors, self._along(slice(None)), null.possible)

    @cached_property
    def _widest_jump(self) -> float:
        return float(self._jumps.max())


def _spacing(values: np.ndarray, has_zeros: bool) -> float:
    """The distance between the candidate's values. Dosages that are nearly whole count as whole."""
    gaps = np.diff(np.unique(np.append(values, 0) if has_zeros else values))
    is_nearly_whole = np.mean((values - np.rint(values)) ** 2) < 0.05 * min(np.mean(values**2), 1)
    return max(gaps.min() if len(gaps) else 0, is_nearly_whole)


def log_tail(
    scores: np.ndarray, log_probs: np.ndarray, weights: np.ndarray, rest: float, observed: float, step: float
) -> float:
    """The log of the chance that a sum with mean zero is at least `observed`, by Barndorff-Nielsen's formula.

    Each row adds `weights` independent draws from its column of `scores`, and `rest` is the variance of a normal term.
    The sum moves by multiples of about `step`, for which Daniels's second continuity correction allows.
    """
    target, squares = observed - step / 2, scores**2
    variance = (np.exp(log_probs) * squares).sum(axis=0) @ weights + rest
    reach, divergence = np.abs(scores).max(), 0.0
    low, high, tilt = 0.0, math.inf, math.log1p(target * reach / variance) / reach
    for _ in range(_MOST_STEPS):
        exponents = log_probs + tilt * scores
        top = exponents.max(axis=0)
        tilted = np.exp(exponents - top)
        total = tilted.sum(axis=0)
        means = np.einsum("kn,kn->n", tilted, scores) / total
        cumulant = (np.log(total) + top) @ weights + rest * tilt**2 / 2
        gap = target - means @ weights - rest * tilt
        variance = max((np.einsum("kn,kn->n", tilted, squares) / total - means**2) @ weights + rest, 1e-300)
        divergence = tilt * target - cumulant
        if abs(gap) * reach < 0.02 * variance:
            tilt, divergence = tilt + gap / variance, divergence + gap**2 / variance / 2
            root, half = math.sqrt(2 * max(divergence, 1e-12)), max(tilt * step / 2, 1e-12)
            log_wald = math.log(tilt * math.sqrt(variance)) + half + math.log(-math.expm1(-2 * half) / (2 * half))
            return min(float(special.log_ndtr(-root - (log_wald - math.log(root)) / root)), -divergence)
        low, high = (tilt, high) if gap > 0 else (low, tilt)
        tilt = min(tilt + gap / variance, 4 * tilt)
        tilt = tilt if low < tilt < high else (low + high) / 2
    return -divergence  # Chernoff's bound, as at the end of the range


def _responses(form: ModelForm, z: Array, along: Array, possible: Array | None) -> tuple[Array, Array]:
    """The responses that each row might have had, as (responses, rows), and how many each stands for.

    Counts are taken one by one at first, and then at growing intervals far into the tail.
    """
    if not form.family.numeric:
        levels = jnp.broadcast_to(jnp.arange(form.n_levels, dtype=jnp.int32)[:, None], (form.n_levels, z.shape[1]))
        return levels, jnp.ones(levels.shape) if possible is None else possible.astype(z.dtype)
    mean, rate = jax.jvp(lambda z: form.fitted(z)[0], (z,), (along,))
    # The score is the residual times `rate` over the variance.
    above, below = (jax.jvp(lambda z, y=y: form.relative_loglik(z, y), (z,), (along,))[1] for y in (mean + 2, mean + 1))
    variance = jnp.maximum(jnp.nan_to_num(rate / (above - below), posinf=0), mean)
    lowest, turn = jnp.floor(jnp.maximum(mean - 12 * jnp.sqrt(variance), 0)), jnp.arange(_COUNTS)[:, None]
    width = mean - lowest + 40 * (jnp.sqrt(variance) + variance / jnp.maximum(mean, 1e-300))
    counts = lowest + turn + jnp.round(jnp.maximum(width - _COUNTS, 0) * (turn / _COUNTS) ** 3)
    return counts, jnp.asarray(jnp.gradient(counts, axis=0)) * (1 if possible is None else possible[1] | (counts == 0))


def _outcomes(
    form: ModelForm, z: Array, along: Array, explained: Array, possible: Array | None
) -> tuple[Array, Array, Array]:
    """The log-probability of each response, and its derivatives in two directions of the predictors."""
    responses, copies = _responses(form, z, along, possible)

    def logliks(z: Array) -> Array:
        return jax.vmap(lambda y: form.relative_loglik(z, y, possible) + form.family.saturated_loglik(y))(responses)

    values, linear = jax.linearize(logliks, z)
    counted = (copies > 0) & jnp.isfinite(values)
    log_probs = jax.nn.log_softmax(jnp.where(counted, values + jnp.log(copies), -jnp.inf), axis=0)
    return log_probs, jnp.where(counted, linear(along), 0), jnp.where(counted, linear(explained), 0)


def _jumps(form: ModelForm, z: Array, along: Array, possible: Array | None) -> Array:
    log_probs, scores, _ = _outcomes(form, z, along, along, possible)
    jumps = jnp.where(jnp.isfinite(log_probs[1:] + log_probs[:-1]), jnp.abs(jnp.diff(scores, axis=0)), 0)
    return jumps[0] if form.family.numeric else jumps.max(axis=0)
