"""A whole fit as one traceable and differentiable function. The members of a batch are made of the same steps."""

from dataclasses import replace
from typing import TypeVar

import jax
import jax.numpy as jnp

from jaxglm.core import derivatives as exact
from jaxglm.core import newton
from jaxglm.core.backend import Array, full_precision
from jaxglm.core.covariance import covariance, dispersion_of
from jaxglm.core.data import TracedData
from jaxglm.core.existence import certified
from jaxglm.core.information import inverse_among
from jaxglm.core.objective import Objective
from jaxglm.core.rows import Rows
from jaxglm.core.solution import Solution, Status
from jaxglm.core.spec import ModelSpec
from jaxglm.core.standardiser import Standardiser
from jaxglm.core.starts import highest_maximum

Tangents = TypeVar("Tangents")
Inputs = tuple[ModelSpec, Rows, Array | None]


def standardised(spec: ModelSpec, tiles: Rows) -> tuple[Objective[TracedData], Standardiser]:
    """The objective on standardised columns, from tiles of the user's own."""
    standardiser = Standardiser.of_tiles(tiles.X, tiles.weights, spec.centred)
    tiles = tiles._replace(X=standardiser.standardise(tiles.X))
    return Objective(spec.on_scale(standardiser.scale), TracedData(tiles, longest_row(tiles))), standardiser


def longest_row(tiles: Rows) -> Array:
    """The greatest length of a row that has any weight. The existence check needs it."""
    return jax.lax.stop_gradient(jnp.sqrt(jnp.where(tiles.weights != 0, tiles.squared_lengths(), 1).max()))


def objective_on(spec: ModelSpec, rows: Rows) -> Objective[TracedData]:
    """The objective on the user's own columns, to evaluate but not to maximise."""
    return Objective(spec, TracedData(_one_tile(rows), radius=jnp.inf))


def penalised_score(objective: Objective[TracedData], params: Array) -> Array:
    """The gradient with the whole penalty. The lasso's part is taken as zero at zero."""
    shrinkage = objective.spec.shrinkage
    smooth = objective.penalised(params).score if objective.spec.is_penalised else objective.score(params)
    return smooth if shrinkage is None else smooth - objective.total_weight * shrinkage.lasso * jnp.sign(params)


def penalised_hessian(objective: Objective[TracedData], params: Array) -> Array:
    """The derivative of `penalised_score`, with the curvature of Firth's penalty, which Newton's steps do without."""
    if objective.spec.firth is None:
        return -objective.penalised(params).information
    return jax.jacfwd(lambda params: penalised_score(objective, params))(params)


@jax.custom_jvp
def traced_fit(spec: ModelSpec, rows: Rows, start: Array | None) -> Solution:
    """The maximum. It and `start` are on the scale of the user's columns. Its numbers are NaN unless it is `OK`."""
    objective, standardiser = _objective(spec, rows)
    tol, data = objective.default_tolerance(), objective.data
    first = objective.start() if start is None else standardiser.from_user(spec, start)
    found = highest_maximum(objective, first, tol, newton.MAX_ITER)

    # A far outlier that is fitted exactly adds no information, so it need not weaken the existence check.
    own = jax.tree.map(lambda part: part[0], data.tiles)
    loglik = spec.form.relative_loglik(spec.form.row_predictors(spec.expand(found.params), own), own.y)
    radius = longest_row(own._replace(weights=jnp.where(loglik == 0, 0, own.weights)))
    status = certified(replace(objective, data=replace(data, radius=radius)), found).status
    ended = (found.decrement <= tol) | (objective.summary.counts == 0).any()
    status = jnp.where((status != Status.OK) & ended, Status.NOT_IDENTIFIED, status)
    if spec.form.may_cross:
        crossing = found.converged & (objective.total(exact.crossing_rows, found.params) > 0)
        status = jnp.where(crossing, Status.CROSSING, status)

    numbers = _reported(objective, standardiser, found)
    params, cov, loglik = (jnp.where(status == Status.OK, part, jnp.nan) for part in numbers)
    return found._replace(params=params, cov=cov, loglik=loglik, status=status.astype(jnp.int32))


@traced_fit.defjvp
@full_precision
def _traced_fit_jvp(inputs: Inputs, input_changes: Inputs) -> tuple[Solution, Solution]:
    """The derivative of a fit, by the implicit function theorem.

    The penalised score stays zero as the inputs move, so the parameters move by the inverse of its slope times its
    change. A fit that failed has a derivative of zero, so that it cannot spoil the gradient of a sum over many.
    """
    found = traced_fit(*inputs)
    primals, tangents = inputs[:2], _zero_unless(found.converged, input_changes[:2])  # the start moves nothing
    objective, standardiser = _objective(*primals)
    spec, params = objective.spec, standardiser.from_user(objective.spec, found.params)
    # The lasso keeps a coefficient at zero under any small change.
    moving = spec.free if spec.shrinkage is None else spec.free & ((spec.shrinkage.lasso == 0) | (params != 0))

    def score(spec: ModelSpec, rows: Rows) -> Array:
        return penalised_score(_objective(spec, rows)[0], params)

    def numbers(spec: ModelSpec, rows: Rows, params: Array) -> tuple[Array, Array, Array]:
        objective, _ = _objective(spec, rows)
        at = objective.derivatives(params)
        there = found._replace(params=params, cov=inverse_among(at.information, spec.free), loglik=at.loglik)
        return _reported(objective, standardiser, there)

    _, score_change = jax.jvp(score, primals, tangents)
    params_change = inverse_among(-penalised_hessian(objective, params), moving) @ score_change
    _, changes = jax.jvp(numbers, (*primals, params), (*tangents, params_change))
    unchanged = jax.custom_derivatives.zero_from_primal(found)
    params_change, cov_change, loglik_change = _zero_unless(found.converged, changes)
    return found, unchanged._replace(params=params_change, cov=cov_change, loglik=loglik_change)


def _objective(spec: ModelSpec, rows: Rows) -> tuple[Objective[TracedData], Standardiser]:
    return standardised(spec, _one_tile(rows))


def _one_tile(rows: Rows) -> Rows:
    return jax.tree.map(lambda part: part[None], rows)


def _reported(
    objective: Objective[TracedData], standardiser: Standardiser, found: Solution
) -> tuple[Array, Array, Array]:
    """The coefficients, their covariance and the log-likelihood. A shrunken estimate has no covariance."""
    spec, found = objective.spec, objective.unpenalised(found)
    if spec.shrinkage is None:
        cov = standardiser.cov_to_user(spec, covariance("observed", objective, found, dispersion_of(objective, found)))
    else:
        cov = jnp.full(found.cov.shape, jnp.nan, found.cov.dtype)
    return standardiser.to_user(spec, found.params), cov, objective.full_loglik(found.loglik)


def _zero_unless(kept: Array, tangents: Tangents) -> Tangents:
    """The tangents, or zeros. They are selected and not multiplied, as NaN times zero is NaN."""
    return jax.tree.map(lambda part: part if part.dtype == jax.dtypes.float0 else jnp.where(kept, part, 0), tangents)
