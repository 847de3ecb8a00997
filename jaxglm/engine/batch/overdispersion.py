"""The first round of a batch of negative binomial models, which starts from the Poisson fit.

Where counts have no extra variance, Newton's steps would raise the log of the size by one at a time, and hold up the
other members. The Poisson fit shows which those are, and gives the others a size that is nearly right.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core import newton
from jaxglm.core.backend import Array
from jaxglm.core.data import TracedData
from jaxglm.core.families import NegativeBinomial, Poisson
from jaxglm.core.families.base import FAR
from jaxglm.core.form import ModelForm
from jaxglm.core.objective import Objective
from jaxglm.core.rows import Rows
from jaxglm.core.solution import Solution

_SIZE = 1  # its place among the parameters
_POISSON = ModelForm(Poisson(), 0)
_ROUGH_TOL = 0.3
_MOST_STEPS = 14


def estimates_size(form: ModelForm) -> bool:
    return isinstance(form.family, NegativeBinomial) and form.family.size is None and not form.per_split


def from_poisson(objective: Objective[TracedData], rough: Objective[TracedData]) -> Solution:
    """The maximum, at which the size may be infinite. `rough` is the same objective in single precision."""
    spec = objective.spec
    poisson = replace(rough, spec=rough.spec._replace(form=_POISSON, free=jnp.delete(spec.free, _SIZE)))
    means = poisson.maximise(poisson.start(), _ROUGH_TOL, _MOST_STEPS).params
    excess, expected, tempered_excess, tempered_expected, variance = rough.data.total(_moments, _POISSON, means)
    # Large means dominate the score at the boundary, so the rest are asked too, lest they have a maximum of their own.
    is_poisson = (excess <= 0) & (tempered_excess < jnp.sqrt(variance))
    inverse_size = jnp.where(tempered_excess > 0, tempered_excess / tempered_expected, excess / expected)
    start = jnp.insert(means, _SIZE, jnp.where(is_poisson, FAR, -jnp.log(inverse_size)))
    held = is_poisson & (np.arange(len(start)) == _SIZE)
    # Near the boundary the size is hardly determined, so a looser tolerance would leave its error inexact.
    simpler = objective.with_spec(free=spec.free & ~held)
    found = simpler.maximise(start.astype(objective.data.dtype), objective.default_tolerance(), _MOST_STEPS)
    excess = objective.data.total(_moments, _POISSON, jnp.delete(found.params, _SIZE))[0]
    return found._replace(status=newton.status_of(found.converged & (~is_poisson | (excess <= 0))))


def _moments(form: ModelForm, params: Array, rows: Rows) -> jax.Array:
    """Sums of the variance beyond the Poisson's, and of what a size of 1 would make it.

    They come as they are, then with the weights of that size, and last is the variance of the weighted excess.
    """
    mean = jnp.exp(form.row_predictors(params, rows)[0])
    mean = mean if rows.possible is None else jnp.where(rows.possible[1], mean, 0)
    excess, expected, tempered = (rows.y - mean) ** 2 - rows.y, mean**2, 1 / (1 + mean) ** 2
    parts = excess, expected, tempered * excess, tempered * expected, 2 * tempered**2 * expected
    return jnp.stack([jnp.where(rows.weights > 0, rows.weights * part, 0).sum() for part in parts])
