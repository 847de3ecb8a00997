"""Each row's influence on the coefficients."""

import jax
import numpy as np

from jaxglm.core.layout import Layout
from jaxglm.model.estimate import Estimate
from jaxglm.model.margins import functionals
from jaxglm.model.model import Model
from jaxglm.runtime.placement import compiled
from jaxglm.runtime.tiles import map_rows


def row_influence(model: Model, estimate: Estimate) -> np.ndarray:
    """The derivative of the coefficients in the weight of each row used, as (rows, coefficients)."""
    problem, layout = model.problem, model.layout
    rows = problem.used_rows
    X = problem.matrix.take(rows)
    intercepts, slopes = layout.split(estimate.params)
    z = layout.all_predictors(intercepts, slopes.T @ X + (0 if problem.offset is None else problem.offset[rows]))
    first = map_rows(compiled(_first_derivatives, layout), 16 * layout.n_levels, problem.placement, z, problem.y[rows])
    return functionals(layout, first, X) @ model.basis.to_user(layout, estimate.cov)[model.reported].T


def _first_derivatives(layout: Layout, z: jax.Array, y: jax.Array) -> jax.Array:
    return jax.grad(lambda z: layout.loglik(layout.seen_at(z, y), y).sum())(z)
