"""Maxima at which a further predictor is infinite, so that the family becomes a simpler one.

Counts with no extra variance have an infinite size, and those with no extra zeros an infinitely small chance of one.
Such an intercept is held at the family's `vanishing` value, from where on it changes nothing beyond rounding.
"""

import itertools
from typing import NamedTuple, TypeVar

import numpy as np

from jaxglm.core.backend import Array, Scalar, choose, namespace, while_loop
from jaxglm.core.data import Data
from jaxglm.core.existence import certified
from jaxglm.core.form import ModelForm
from jaxglm.core.objective import Objective
from jaxglm.core.solution import Solution

Held = TypeVar("Held", bound=Data)

# The start is near, so more steps mean that another predictor vanishes too.
_MOST_STEPS = 12


class _Search(NamedTuple):
    turn: Array
    best: Solution


def or_vanishing(objective: Objective[Held], found: Solution, tol: Scalar, max_iter: Array | int) -> Solution:
    """`found`, unless it is no proven maximum and the likelihood is as high where some further predictors vanish."""
    form, spec, xp = objective.form, objective.spec, namespace(found.params)
    if not form.family.vanishing:
        return found
    far = _far_values(form, len(found.params)).astype(found.params.dtype)
    places = np.flatnonzero(far)
    subsets = [subset for size in range(len(places)) for subset in itertools.combinations(places, size + 1)]
    choices = xp.asarray([np.isin(np.arange(len(far)), subset) for subset in subsets])
    # A predictor with terms of its own has no single limit.
    with_terms = form.split(spec.free)[1].any(axis=0) if form.per_split else xp.zeros(form.n_intercepts, bool)
    barred = ~spec.free | xp.pad(with_terms, (0, len(far) - form.n_intercepts))

    def unsettled(search: _Search) -> Array:
        return (search.turn < len(subsets)) & ~certified(objective, search.best).converged

    def attempt(search: _Search) -> _Search:
        held, best = choices[search.turn], search.best
        # Where the iteration has left a predictor far out, it could not come back.
        start = xp.where(held, far, xp.where(far != 0, best.params.clip(-5, 5), best.params))
        simpler = objective.with_spec(free=spec.free & ~held)
        limit = simpler.maximise(start, tol, xp.minimum(max_iter, _MOST_STEPS) * ~(held & barred).any())
        rises = xp.where(held, objective.score(limit.params) * far >= 0, True).all()
        as_high = ~(limit.loglik + max(1e-9, 100 * objective.eps) * (1 + abs(limit.loglik)) < best.loglik)
        return _Search(search.turn + 1, choose(limit.converged & rises & as_high, limit, best))

    return while_loop(xp, unsettled, attempt, _Search(xp.asarray(0, xp.int32), found)).best


def vanished(form: ModelForm, params: Array) -> Array:
    """Which parameters stand for an infinite value."""
    far = _far_values(form, len(params))
    return (far != 0) & (params == far)


def holding_vanished(objective: Objective[Held], params: Array) -> Objective[Held]:
    """The objective of which `params` is an ordinary maximum."""
    if not objective.form.family.vanishing:
        return objective
    return objective.with_spec(free=objective.spec.free & ~vanished(objective.form, params))


def _far_values(form: ModelForm, n_params: int) -> np.ndarray:
    far = [form.family.vanishing.get(name, 0.0) for name in form.family.predictor_names]
    return np.pad(np.array(far, float), (0, n_params - len(far)))
