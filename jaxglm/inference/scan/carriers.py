"""Fits for rare candidates, at a cost in proportion to their carriers.

With a candidate, the log-likelihood is that of the null model plus a change in the few rows where the candidate is not
zero. Those rows are computed exactly. The null model's parameters barely move, so its own part is a cubic around the
null fit. Where the terms beyond the cubic would show, one pass over all the rows expands it again at the answer.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxglm.core import derivatives as exact
from jaxglm.core import newton
from jaxglm.core.backend import Array, Scalar
from jaxglm.core.data import Kernel
from jaxglm.core.derivatives import Derivatives
from jaxglm.core.existence import largest_variance
from jaxglm.core.information import among, inverse_among, log_determinant
from jaxglm.core.objective import Objective
from jaxglm.core.rows import Rows
from jaxglm.core.spec import ModelSpec
from jaxglm.engine.placement import precision_scope
from jaxglm.engine.programs import compiled
from jaxglm.engine.single import estimate
from jaxglm.inference.scan.null import NullModel

_MOST_PARAMETERS = 64
_SHORTEST, _ROWS_PER_CALL = 128, 2048
_MOST_STEPS, _MOST_EXPANSIONS = 40, 5
_TOL = 1e-6
# In standard errors of the estimate. Firth's fits need three passes for each expansion.
_ACCURACY, _FIRTH_ACCURACY = 1e-5, 3e-4
# With `_TOL`, a smaller variance proves that the maximum is finite, as in the existence check.
_LARGEST_VARIANCE = 1e4


class Expansion(NamedTuple):
    """The null model at a point. With Firth's penalty, the value and the score include it."""

    params: np.ndarray
    value: np.ndarray
    score: np.ndarray
    information: np.ndarray
    expected: np.ndarray


class Changes(NamedTuple):
    """The derivatives of the two informations, and minus the Hessian of the penalty."""

    information: np.ndarray
    expected: np.ndarray
    penalty: np.ndarray


class Maxima(NamedTuple):
    """For each candidate. Only those that are `certain` may be used."""

    params: np.ndarray  # the candidate's slope is the last
    variance: np.ndarray  # of that slope
    value: np.ndarray
    decrement: np.ndarray
    error: np.ndarray  # what the terms beyond the cubic may amount to
    certain: np.ndarray


@dataclass(frozen=True)
class CarrierFits:
    null: NullModel
    firth: bool

    @property
    def applies(self) -> bool:
        model, form = self.null.model, self.null.model.form
        is_small = form.slopes_per_column == 1 and len(self.null.params) <= _MOST_PARAMETERS
        is_plain = not (model.spec.is_penalised or model.options.is_robust or form.family.has_dispersion)
        is_observed = model.options.cov == "observed" or form.canonical
        return is_small and is_plain and is_observed and form.is_concave and self.null.problem.data.dtype == np.float64

    @cached_property
    def _objective(self) -> Objective[Any]:
        objective = self.null.problem.objective
        return objective.with_spec(firth=objective.spec.free) if self.firth else self.null.fitted.maximised

    def _expanded(self, params: np.ndarray) -> Expansion:
        at = self._objective.derivatives(params)
        penalised = self._objective.penalised(params, at)
        return Expansion(params, *map(np.asarray, (*penalised[:2], at.information, penalised.information)))

    @cached_property
    def centre(self) -> Expansion:
        null = self.null
        return self._expanded(
            estimate(self._objective, null.model.options.for_refits).params if self.firth else null.params
        )

    @cached_property
    def changes(self) -> Changes:
        """By central differences of a hundredth of a standard error."""
        centre, size = self.centre, len(self.centre.params)
        found = Changes(np.zeros((size,) * 3), np.zeros((size,) * 3), np.zeros((size, size)))
        for place in np.flatnonzero(self._objective.spec.free):
            step = min(1e-2 / np.sqrt(centre.information[place, place]), 1e-3)
            up, down = (self._expanded(centre.params + sign * step * np.eye(size)[place]) for sign in (1, -1))
            found.information[place] = (up.information - down.information) / (2 * step)
            found.expected[place] = (up.expected - down.expected) / (2 * step)
            found.penalty[place] = self.firth * ((down.score - up.score) / (2 * step) - centre.information[place])
        return found._replace(penalty=(found.penalty + found.penalty.T) / 2)

    def at_centre(self, count: int) -> Expansion:
        return jax.tree.map(lambda part: np.repeat(part[None], count, axis=0), self.centre)

    def maximise(
        self, values: sparse.csr_array, start: np.ndarray, is_free: np.ndarray, around: Expansion, steps: bool = True
    ) -> Maxima:
        """The maxima for candidates with these `values`, which are at most 1 in size, and NaN in rows to leave out.

        Args:
            is_free: Whether each candidate's slope is estimated, or stays at its start.
            around: Each one's expansion, which is brought up to date.
            steps: False for the derivatives at the start, without a search.
        """
        found = self._round(values, start, is_free, around, steps)
        accuracy = _FIRTH_ACCURACY if self.firth else _ACCURACY
        for _ in range(_MOST_EXPANSIONS):
            if not len(again := np.flatnonzero(found.certain & (found.error > accuracy))):
                break
            with np.errstate(all="ignore"):
                for number in again:
                    point = (found.params if steps else start)[number, :-1]
                    for part, new in zip(around, self._expanded(point), strict=True):
                        part[number] = new
            near, first = Expansion(*(part[again] for part in around)), (found.params if steps else start)[again]
            for part, new in zip(found, self._round(values[again], first, is_free[again], near, steps), strict=True):
                part[again] = new
        return found._replace(certain=found.certain & (found.error <= accuracy))

    def _round(self, values: Any, start: np.ndarray, is_free: np.ndarray, around: Expansion, steps: bool) -> Maxima:
        null, counts, count = self.null, np.diff(values.indptr), len(start)
        spec = null.wide_spec._replace(free=np.append(self._objective.spec.free, True))
        table = null.rows._replace(possible=None) if self.firth else null.rows
        settings = (
            spec,
            self.changes,
            self.centre.params,
            np.array(_TOL if steps else 1e30),
            np.array(null.weights.sum()),
        )
        program = compiled(_maxima, jax.local_devices(backend="cpu")[0], self.firth)
        found = Maxima._make([np.zeros_like(start), *np.zeros((4, count)), np.zeros(count, bool)])
        lengths = _SHORTEST * 4 ** np.ceil(np.log2(np.maximum(counts / _SHORTEST, 1)) / 2).astype(int)
        for length in np.unique(lengths):
            alike, size = np.flatnonzero(lengths == length), max(_ROWS_PER_CALL // length, 1)
            for first in range(0, len(alike), size):
                members = np.resize(alike[first : first + size], size)
                cells = values.indptr[members, None] + np.minimum(np.arange(length), counts[members, None] - 1)
                rows = jax.tree.map(lambda part: np.moveaxis(part, -2, 0), table.take(values.indices[cells]))
                rows = rows._replace(weights=rows.weights * (np.arange(length) < counts[members, None]))
                own = rows, values.data[cells], start[members], is_free[members], [part[members] for part in around]
                with precision_scope():
                    for part, new in zip(found, program(settings, own), strict=True):
                        part[members] = new
        return found


def _maxima(firth: bool, settings: tuple[Any, ...], own: tuple[Any, ...]) -> Maxima:
    return jax.vmap(partial(_maximum, firth, *settings))(*own)


def _maximum(
    firth: bool,
    spec: ModelSpec,
    changes: Changes,
    centre: Array,
    tol: Scalar,
    total_weight: Scalar,
    rows: Rows,
    values: Array,
    start: Array,
    is_free: Array,
    expansion: list[Any],
) -> Maxima:
    around, form, shared = Expansion(*expansion), spec.form, spec.free[:-1]
    added = jnp.stack([jnp.nan_to_num(values), jnp.zeros_like(values)])
    weights = jnp.stack([jnp.where(jnp.isnan(values), 0, rows.weights), rows.weights])

    def change(kernel: Kernel, *arguments: Array) -> Any:
        """The sum of `kernel` over the rows with the candidate, less that without."""

        def total(added: Array, weights: Array) -> Any:
            own = rows._replace(X=jnp.concatenate([rows.X, added[None]]), weights=weights)
            return kernel(form, *map(spec.expand, arguments), own)

        return jax.tree.map(lambda both: spec.pullback(both[0] - both[1]), jax.vmap(total)(added, weights))

    def plain(params: Array) -> Derivatives:
        moved, own = params[:-1] - around.params, change(exact.derivatives, params)
        bend, curvature = jnp.tensordot(moved, changes.information, 1), around.information + changes.penalty
        value = around.value + moved @ (around.score - (curvature / 2 + bend / 6) @ moved)
        score = jnp.pad(around.score - (curvature + bend / 2) @ moved, (0, 1))
        return Derivatives(value + own.loglik, score + own.score, jnp.pad(around.information + bend, (0, 1)) + own[2])

    def penalised(params: Array) -> Derivatives:
        """The expansion has the null model's penalty, so only the difference from that is added."""
        at, before = plain(params), around.expected + jnp.tensordot(params[:-1] - around.params, changes.expected, 1)
        after = at.information
        if not form.canonical:
            after = jnp.pad(before, (0, 1)) + change(exact.expected_information, params)
        # One computation serves both matrices.
        pair, masks = jnp.stack([after, jnp.pad(before, (0, 1))]), jnp.stack([spec.free, jnp.append(shared, False)])
        inverses, sizes = jax.vmap(lambda m, free: (inverse_among(m, free), log_determinant(among(m, free))))(
            pair, masks
        )
        pull = jnp.tensordot(changes.expected, (inverses[0] - inverses[1])[:-1, :-1], 2) / 2
        score = at.score + change(exact.jeffreys_score, params, inverses[0]) + jnp.pad(pull, (0, 1))
        return Derivatives(at.loglik + (sizes[0] - sizes[1]) / 2, score, after)

    free, scales = jnp.append(shared, is_free), newton.Scales(1, total_weight, float(np.finfo(float).eps))
    found = newton.maximise(penalised if firth else plain, start, free, tol, _MOST_STEPS, scales, inexact=firth)
    cov = inverse_among(plain(found.params).information, free) if firth else found.cov

    # Each term of the series is smaller than the last by about the change in a row's predictors.
    moved, inverse = jnp.where(tol < 1, found.params, start)[:-1] - around.params, cov[:-1, :-1]
    first = jnp.sqrt(jnp.abs(moved @ around.information @ moved))
    second = moved @ changes.information @ moved
    ratio = jnp.maximum(jnp.sqrt(jnp.abs(second @ inverse @ second)) / (first + 1e-300), jnp.linalg.norm(moved))
    stale = 3 * jnp.linalg.norm(around.params - centre)
    correlation = jnp.sqrt(jnp.abs(cov[-1, :-1] @ around.information @ cov[-1, :-1]) / (cov[-1, -1] + 1e-300))
    error = ratio * (ratio + stale) * jnp.maximum(first / 3 * jnp.maximum(correlation, first / 10), correlation**2 / 10)
    certain = found.converged & (largest_variance(cov) < _LARGEST_VARIANCE) & (cov[-1, -1] >= 0)
    return Maxima(found.params, cov[-1, -1], found.loglik, found.decrement, error, certain)  # pyright: ignore[reportArgumentType]
