"""What one compiled call does for a chunk of members."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.core import newton, solver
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
    centred: bool  # there is an intercept to absorb the centring of a member's own columns
    sharing: int


class Settings(NamedTuple):
    free: Any
    radius: Any  # of the shared columns
    tol: Any
    #: The most that the last step may change a predictor, which is about the relative error of the covariance.
    accuracy: Any
    max_iter: Any
    params: Any = None  # of a fit to similar rows
    cov: Any = None


class Solved(NamedTuple):
    """On the scale of the columns as they were passed in. A column of zeros gets a variance of zero."""

    params: Any
    cov: Any
    loglik: Any
    certain: Any


def solve_chunk(task: Task, shared: dict[str, Any], settings: Settings, varying: dict[str, Any]) -> Solved:
    """Each field of `Rows` is in `shared` or, with a leading axis of members, in `varying`; as may be `params`."""
    return jax.vmap(lambda own: _solve_member(task, shared, settings, own))(varying)


def _solve_member(task: Task, shared: dict[str, Any], settings: Settings, own: dict[str, Any]) -> Solved:
    layout, fields = task.layout, {**shared, **own}
    params = fields.pop("params", settings.params)
    tiles, free, squared_radius, back = Rows(**fields), settings.free, settings.radius**2, None
    dtype = tiles.X.dtype
    tiles = tiles._replace(y=tiles.y.astype(jnp.int32), weights=tiles.weights.astype(dtype))
    if "X" in own:
        free = free & layout.per_parameter(True, ((tiles.X != 0) & (tiles.weights[:, None] > 0)).any(axis=(0, 2)))
        X, *back = solver.standardised(tiles.X, tiles.weights, task.centred)
        tiles, squared_radius = tiles._replace(X=X), 1 + _longest_squared(X, tiles.weights)
    if "added" in own:
        added, *back = solver.standardised(tiles.added.astype(dtype), tiles.weights, task.centred)
        tiles, squared_radius = tiles._replace(added=added), squared_radius + _longest_squared(added, tiles.weights)
        back = [
            jnp.pad(part, (tiles.X.shape[1], 0), constant_values=fill) for part, fill in zip(back, (0, 1), strict=True)
        ]

    member = solver.Member(layout, tiles, free, task.sharing)
    counts = member.counts()
    total, radius = counts.sum(), jnp.sqrt(squared_radius)
    tol = jnp.maximum(settings.tol, newton.default_tolerance(total, dtype))
    if task.method == "one_step":
        found = member.full_step(params, jnp.inf)._replace(decrement=0)  # no maximum is claimed, so none is screened
    elif task.method == "newton":
        found = member.solve(tol, settings.max_iter)
    else:
        # float32 steps get no closer than a few roundings of the parameters.
        aim = jnp.maximum(jnp.minimum(tol / 2, settings.accuracy / 10), 3e-7 * jnp.sqrt(total))
        found = member.short_cut(aim, tol, params, settings.cov, task.loglik)

    variance = largest_variance(found.cov)
    certain = is_certain(found, radius, total, dtype) & (counts > 0).all() & (variance * total < _WORST_CONDITION)
    certain &= found.decrement * jnp.minimum(1, radius * jnp.sqrt(variance)) <= settings.accuracy
    params, cov = (
        (found.params, found.cov) if back is None else solver.unstandardised(layout, found.params, found.cov, *back)
    )
    return Solved(params, cov, found.loglik, certain)


def _longest_squared(X: Array, weights: Array) -> Array:
    return jnp.where(weights > 0, X[:, 0] ** 2 if X.shape[1] == 1 else (X * X).sum(axis=1), 0).max()
