"""What one compiled call does for a chunk of members: the core's traced fit of each, under `vmap`."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core import newton
from jaxglm.core.backend import Array, Scalar
from jaxglm.core.covariance import ROBUST, CovarianceKind, covariance, dispersion_of, has_full_rank
from jaxglm.core.data import TracedData
from jaxglm.core.derivatives import crossing_rows
from jaxglm.core.existence import certified, largest_variance
from jaxglm.core.limits import holding_vanished, vanished
from jaxglm.core.objective import Objective
from jaxglm.core.rows import Rows
from jaxglm.core.solution import Solution, Status
from jaxglm.core.spec import ModelSpec
from jaxglm.core.standardiser import Standardiser
from jaxglm.core.starts import highest_maximum, needs_further_starts
from jaxglm.core.traced_fit import longest_row, standardised
from jaxglm.engine.batch.overdispersion import estimates_size, from_poisson
from jaxglm.engine.programs import Flat

Method = Literal["quasi_newton", "newton", "one_step"]

# Beyond this variance times weight, the normal equations lose digits that a single fit would keep.
_WORST_CONDITION = 1e9
_MOST_SCORE_STEPS = 16


@dataclass(frozen=True)
class Round:
    """The choices that are compiled in."""

    method: Method
    wants_loglik: bool
    cov: CovarianceKind
    sharing: int  # the number of members in a call that share their matrix


class Settings(NamedTuple):
    """What all members share, apart from rows."""

    spec: ModelSpec
    radius: Scalar  # of the shared columns
    tol: Scalar
    #: The most that the last step may change a predictor, which is about the relative error of the covariance.
    accuracy: Scalar
    max_iter: Array | int
    params: Array | None = None  # of a fit to similar rows
    cov: Array | None = None


class MemberFits(NamedTuple):
    """Each array has a leading axis of members. The solution is on the scale of the columns as they were passed in."""

    solution: Solution
    estimated: np.ndarray  # the other coefficients are zero
    deviance: np.ndarray
    df_test: np.ndarray
    dispersion: np.ndarray | None = None  # where the family has one
    #: Where each coefficient goes, if any may be infinite; and the `Limit` of members that were reduced on the host.
    signs: np.ndarray | None = None
    limits: np.ndarray | None = None

    def of_members(self, members: np.ndarray) -> "MemberFits":
        return jax.tree.map(lambda values: values[members], self)

    def of_params(self, places: np.ndarray | slice) -> "MemberFits":
        params, cov = self.solution.params[:, places], self.solution.cov
        solution = self.solution._replace(params=params, cov=None if cov is None else cov[:, places][:, :, places])
        signs = None if self.signs is None else self.signs[:, places]
        return self._replace(solution=solution, estimated=self.estimated[:, places], signs=signs)


def solve_chunk(
    round_: Round, shared: Rows, settings: Settings, own: Rows, starts: Array | None, free: Array | None = None
) -> Flat:
    """`MemberFits`. Only those whose status is `OK` or `CROSSING` are certain.

    Each field of the rows is in `shared` or, with a leading axis of members, in `own`.
    """

    def solve(own: Rows, start: Array | None, free: Array | None) -> Flat:
        own_settings = settings if free is None else settings._replace(spec=settings.spec._replace(free=free))
        objective, standardiser = _objective(round_, own_settings, shared, own)
        found = _maximum(round_, settings, objective, settings.params if start is None else start)
        return Flat.of(_reported(round_, objective, found, standardiser))

    return jax.vmap(solve)(own, starts, free)


def _objective(
    round_: Round, settings: Settings, shared: Rows, own: Rows
) -> tuple[Objective[TracedData], Standardiser | None]:
    """With the standardiser of any columns that are the member's own. Shared ones come standardised."""
    spec, tiles = settings.spec, shared.overlaid(own)
    dtype = tiles.X.dtype
    tiles = tiles._replace(y=tiles.y.astype(spec.form.y_dtype(dtype)), weights=tiles.weights.astype(dtype))
    if own.X is not None:
        if spec.shrinkage is None:
            present = spec.form.per_parameter(True, ((tiles.X != 0) & (tiles.weights[:, None] > 0)).any(axis=(0, 2)))
            spec = spec._replace(free=spec.free & present, firth=None if spec.firth is None else spec.firth & present)
        return standardised(spec, tiles)
    if own.added is None:
        return Objective(spec, TracedData(tiles, settings.radius, round_.sharing)), None
    last = Standardiser.of_tiles(own.added.astype(dtype), tiles.weights, spec.centred[-1:])
    added, before = last.standardise(own.added.astype(dtype)), (tiles.X.shape[1], 0)
    standardiser = Standardiser(jnp.pad(last.centre, before), jnp.pad(last.scale, before, constant_values=1))
    radius = jnp.hypot(settings.radius, longest_row(Rows(X=added, weights=tiles.weights)))
    data = TracedData(tiles._replace(added=added), radius, round_.sharing)
    return Objective(spec.on_scale(standardiser.scale), data), standardiser


def _maximum(round_: Round, settings: Settings, objective: Objective[TracedData], start: Array | None) -> Solution:
    """Its status is `OK` only if a single fit would give the same."""
    total, tol = objective.total_weight, jnp.maximum(settings.tol, objective.default_tolerance())
    is_scan = objective.data.tiles.added is not None
    starts_as_poisson = estimates_size(objective.form) and not is_scan
    if round_.method == "one_step":  # no maximum is claimed, so the step need not be short
        assert start is not None
        found = _exact_step(round_, objective, start, jnp.inf)._replace(decrement=jnp.zeros((), start.dtype))
    elif round_.method == "newton":
        first = start if start is not None and objective.spec.is_penalised else objective.start()
        found = highest_maximum(objective, first, tol, settings.max_iter)
    elif starts_as_poisson:
        found = from_poisson(objective, _in_single_precision(objective))
    else:
        # float32 steps get no closer than a few roundings of the parameters.
        aim = jnp.maximum(jnp.minimum(tol / 2, settings.accuracy / 10), 3e-7 * jnp.sqrt(total))
        found = _exact_step(round_, objective, _quasi_newton_start(objective, aim, start, settings.cov), tol)

    variance, rows = largest_variance(found.cov), objective.data.vectors
    sound = certified(objective, found).converged & (variance * total < _WORST_CONDITION)
    sound &= found.decrement * jnp.minimum(1, objective.data.radius * jnp.sqrt(variance)) <= settings.accuracy
    if round_.method == "quasi_newton" and not starts_as_poisson:
        sound &= ~jnp.asarray(needs_further_starts(objective))
    if is_scan:
        sound &= ~vanished(objective.form, found.params).any()
    if objective.form.family.numeric:
        used = rows.weights > 0
        sound &= jnp.where(used, rows.y, -jnp.inf).max() > jnp.where(used, rows.y, jnp.inf).min()
    return objective.unpenalised(found._replace(status=newton.status_of(sound)))


def _quasi_newton_start(objective: Objective[TracedData], aim: Scalar, start: Array | None, cov: Array | None) -> Array:
    """Get within `aim` of the maximum cheaply: in float32, and mostly on scores alone."""
    rough, (start, cov) = _in_single_precision(objective), jax.tree.map(_narrowed, (start, cov))
    params = rough.start() if start is None else start
    if cov is None:
        params, cov, *_ = newton.full_step(rough.derivatives(params), params, rough.spec.free, jnp.inf)
    near = newton.quasi_newton_start(rough.score, params, cov, aim, _MOST_SCORE_STEPS, worst_rate=1.5)
    return near.astype(objective.data.dtype)


def _in_single_precision(objective: Objective[TracedData]) -> Objective[TracedData]:
    spec, tiles = jax.tree.map(_narrowed, (objective.spec, objective.data.tiles))
    return Objective(spec, replace(objective.data, tiles=tiles))


def _narrowed(values: Array) -> Array:
    return values.astype(jnp.float32) if values.dtype.kind == "f" else values


def _exact_step(round_: Round, objective: Objective[TracedData], params: Array, tol: Scalar) -> Solution:
    at = objective.derivatives(params) if round_.wants_loglik else objective.score_and_information(params)
    return newton.full_step(at, params, objective.spec.free, tol)


def _reported(
    round_: Round, objective: Objective[TracedData], found: Solution, standardiser: Standardiser | None
) -> MemberFits:
    estimated, objective = objective.spec.free, holding_vanished(objective, found.params)
    spec, data, status = objective.spec, objective.data, found.status
    dispersion = dispersion_of(objective, found)
    cov = None if spec.shrinkage is not None else covariance(round_.cov, objective, found, dispersion)
    # A single fit finds the coefficients for which a sandwich fails. A scan judges its candidate alone.
    if round_.cov in ROBUST and cov is not None and data.tiles.added is None:
        status = jnp.where(has_full_rank(cov, found.cov, spec.free, dispersion), status, Status.NOT_IDENTIFIED)
    if spec.form.may_cross:
        crosses = objective.total(crossing_rows, found.params) > 0
        status = jnp.where(crosses & (status == Status.OK), Status.CROSSING, status)
    params = found.params
    if standardiser is not None:
        params, cov = standardiser.to_user(spec, params), None if cov is None else standardiser.cov_to_user(spec, cov)
    loglik = objective.full_loglik(found.loglik) if round_.wants_loglik else found.loglik
    df_resid = objective.summary.nobs - spec.free.sum() if spec.form.family.has_dispersion else jnp.inf
    df_test = data.n_clusters - 1.0 if round_.cov == "cluster" else df_resid
    solution = found._replace(params=params, cov=cov, loglik=loglik, status=status)
    estimated_dispersion = dispersion if spec.form.family.has_dispersion else None
    signs = jnp.sign(found.params) * vanished(spec.form, found.params) if spec.form.family.vanishing else None
    return MemberFits(solution, estimated, -2 * found.loglik, df_test, estimated_dispersion, signs)  # pyright: ignore[reportArgumentType]
