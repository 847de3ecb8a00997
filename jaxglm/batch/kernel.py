"""What one compiled call does for a chunk of members."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.core import covariance, newton, solver
from jaxglm.core.derivatives import crossing_rows
from jaxglm.core.layout import Layout, Rows
from jaxglm.core.screen import is_certain, largest_variance

# Beyond this variance times weight, the normal equations lose digits that a single fit would keep.
_WORST_CONDITION = 1e9


@dataclass(frozen=True)
class Task:
    """The part of a round that is compiled in."""

    layout: Layout
    method: Literal["short_cut", "newton", "one_step"]
    loglik: bool
    cov: covariance.Kind
    sharing: int


class Settings(NamedTuple):
    objective: dict[str, Any]  # the fields of an `Objective` but its layout
    centred: Any  # the columns that have an intercept to absorb the centring of a member's own values
    radius: Any  # of the shared columns
    tol: Any
    #: The most that the last step may change a predictor, which is about the relative error of the covariance.
    accuracy: Any
    max_iter: Any
    params: Any = None  # of a fit to similar rows
    cov: Any = None


class Solved(NamedTuple):
    """On the scale of the columns as they were passed in. A coefficient that was not `estimated` is zero."""

    params: Any
    cov: Any
    estimated: Any
    loglik: Any
    deviance: Any
    df: Any  # of the t distribution; infinite for the normal one
    crossing: Any

    def among(self, members: Any, params: Any = slice(None)) -> "Solved":
        vectors = self.params[members][:, params], self.estimated[members][:, params]
        cov = None if self.cov is None else self.cov[members][:, params][:, :, params]
        return Solved(vectors[0], cov, vectors[1], *(values[members] for values in self[3:]))


def solve_chunk(task: Task, shared: dict[str, Any], settings: Settings, varying: dict[str, Any]) -> tuple[Solved, Any]:
    """The results, and which are certain.

    Each field of `Rows` is in `shared` or, with a leading axis of members, in `varying`; as may be `params`.
    """
    return jax.vmap(lambda own: _solve_member(task, shared, settings, own))(varying)


def _solve_member(task: Task, shared: dict[str, Any], settings: Settings, own: dict[str, Any]) -> tuple[Solved, Any]:
    fields = {**shared, **own}
    start = fields.pop("params", settings.params)
    member, radius, back = _standardised(task, Rows(**fields), settings, own)
    layout, counts, total = task.layout, member.counts, member.total_weight
    tol = jnp.maximum(settings.tol, member.default_tolerance())
    if task.method == "one_step":
        found = member.full_step(start, jnp.inf, task.loglik)._replace(decrement=0)  # no maximum is claimed or screened
    elif task.method == "newton":
        found = member.maximise(
            start if start is not None and member.is_penalised else member.start(), tol, settings.max_iter
        )
    else:
        # float32 steps get no closer than a few roundings of the parameters.
        aim = jnp.maximum(jnp.minimum(tol / 2, settings.accuracy / 10), 3e-7 * jnp.sqrt(total))
        found = member.short_cut(aim, tol, start, settings.cov, task.loglik)

    variance = largest_variance(found.cov)
    certain = (
        is_certain(found, radius, total, member.dtype) & (counts > 0).all() & (variance * total < _WORST_CONDITION)
    )
    certain &= found.decrement * jnp.minimum(1, radius * jnp.sqrt(variance)) <= settings.accuracy
    certain &= member.is_curved(found)
    if layout.family.numeric:
        used = member.row_weights > 0
        certain &= jnp.where(used, member.y, -jnp.inf).max() > jnp.where(used, member.y, jnp.inf).min()
    solved, full_rank = _report(task, member, member.unpenalised(found), back)
    return solved, certain & (full_rank | ("added" in own))  # a scan judges its candidate alone


def _standardised(task: Task, tiles: Rows, settings: Settings, own: dict[str, Any]) -> tuple[solver.Member, Any, Any]:
    """The member, the greatest length of its rows, and the centre and scale of any columns of its own."""
    layout, objective, dtype = task.layout, dict(settings.objective), tiles.X.dtype
    tiles = tiles._replace(y=tiles.y.astype(layout.y_dtype(dtype)), weights=tiles.weights.astype(dtype))
    squared_radius, back = settings.radius**2, None
    if "X" in own:
        if objective["shrinkage"] is None:
            present = layout.per_parameter(True, ((tiles.X != 0) & (tiles.weights[:, None] > 0)).any(axis=(0, 2)))
            objective |= {name: objective[name] & present for name in ("free", "firth") if objective[name] is not None}
        X, *back = solver.standardised(tiles.X, tiles.weights, settings.centred)
        tiles, squared_radius = tiles._replace(X=X), 1 + _longest_squared(X, tiles.weights)
    if "added" in own:
        added, *back = solver.standardised(tiles.added.astype(dtype), tiles.weights, settings.centred[-1])
        tiles, squared_radius = tiles._replace(added=added), squared_radius + _longest_squared(added, tiles.weights)
        back = [
            jnp.pad(part, (tiles.X.shape[1], 0), constant_values=fill) for part, fill in zip(back, (0, 1), strict=True)
        ]
    if back is not None and objective["shrinkage"] is not None:
        objective["shrinkage"] = objective["shrinkage"].on_scale(layout.per_parameter(1, back[1]).astype(dtype))
    return solver.Member(layout=layout, **objective, tiles=tiles, sharing=task.sharing), jnp.sqrt(squared_radius), back


def _report(task: Task, member: solver.Member, found: newton.Maximum, back: Any) -> tuple[Solved, Any]:
    """With whether the covariance has full rank. A single fit finds which coefficients it fails for."""
    layout, params, sampling = task.layout, found.params, member.tiles.sampling
    nobs = (
        member.total_weight if sampling is None else (member.tiles.weights / jnp.where(sampling > 0, sampling, 1)).sum()
    )
    df = nobs - member.free.sum() if layout.family.has_dispersion else jnp.inf
    dispersion, full_rank = covariance.dispersion_of(layout.family, found.loglik, df), True
    cov = covariance.covariance(task.cov, member, params, found.cov, dispersion)
    if task.cov in covariance.ROBUST and member.shrinkage is None:
        full_rank = covariance.has_full_rank(cov, found.cov, member.free, dispersion)
    df = member.n_clusters - 1.0 if task.cov == "cluster" else df
    crossing = member.total(crossing_rows, params) > 0 if layout.may_cross else False
    if back is not None:
        params, cov = solver.unstandardised(layout, params, cov, back[0], back[1], member.ties)
    loglik = member.full_loglik(found.loglik) if task.loglik else found.loglik
    cov = cov if member.shrinkage is None else None
    return Solved(params, cov, member.free, loglik, -2 * found.loglik, df, crossing), full_rank


def _longest_squared(X: Array, weights: Array) -> Array:
    return jnp.where(weights > 0, X[:, 0] ** 2 if X.shape[1] == 1 else (X * X).sum(axis=1), 0).max()
