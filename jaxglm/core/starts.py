"""Further starts for a likelihood that is not concave, where the nearest maximum need not be the highest."""

from typing import NamedTuple

import numpy as np

from jaxglm.core.backend import Array, Scalar, choose, namespace, while_loop
from jaxglm.core.data import Data
from jaxglm.core.existence import certified
from jaxglm.core.limits import or_vanishing
from jaxglm.core.newton import status_of
from jaxglm.core.objective import Objective
from jaxglm.core.solution import Solution

# Under a heavy-tailed link, so few rows for each parameter can have a second maximum that gives some of them up.
_FEW_ROWS_PER_PARAMETER = 30
_STEEPER = 4
_MOST_TRIMMED_STEPS = 15
# A predictor that is on its way to vanishing moves by only 1 in a step, so its limit is tried after this many.
_STEPS_BEFORE_LIMITS = 9
# Maxima whose log-likelihoods differ by less than this share are the same one.
_SAME = 1e-9


class _Search(NamedTuple):
    turn: Array
    last: Array  # where the turn before ended
    best: Solution


def highest_maximum(objective: Objective[Data], start: Array, tol: Scalar, max_iter: Array | int) -> Solution:
    """The best of the maxima that are reached from `start` and from whichever further starts the data call for.

    - With outlying rows: the fit without them.
    - With few rows and a heavy-tailed link: a steeper version of the best fit so far.
    - If nothing has converged: the family's own further starts.
    - If no maximum is proven: the limits in which a further predictor vanishes.
    """
    if objective.form.is_concave:
        return objective.maximise(start, tol, max_iter)
    xp, summary = namespace(start), objective.summary
    if xp is np and objective.form.family.vanishing and not needs_further_starts(objective):
        early = objective.maximise(start, tol, np.minimum(max_iter, _STEPS_BEFORE_LIMITS))
        if certified(objective, found := or_vanishing(objective, early, tol, max_iter)).converged:
            return found
        start = early.params
    rescues = [objective.start(one) for one in objective.form.family.further_starts(summary.mean, summary.spread)]
    trimmed, outlying, small = 1, _has_outliers(objective), _is_small(objective)

    # One loop serves every start, so that traced code holds one copy of Newton's iteration.
    def attempt(search: _Search) -> _Search:
        turn, last, best = search
        starts = xp.stack([start, objective.start(), last, _STEEPER * best.params, *rescues])
        wanted = xp.asarray([True, outlying, outlying, small, *[~best.converged] * len(rescues)])[turn]
        steps = xp.where(turn == trimmed, xp.minimum(max_iter, _MOST_TRIMMED_STEPS), max_iter) * wanted
        reach = xp.where(turn == trimmed, _reach(objective), xp.inf)
        found = objective.maximise(starts[turn], tol, steps, reach=None if xp is np and turn != trimmed else reach)
        margin = xp.where(found.converged & ~best.converged, -1, 1) * max(_SAME, 100 * objective.eps)
        better = (turn != trimmed) & (found.loglik - margin * (1 + abs(found.loglik)) > best.loglik)
        return _Search(turn + 1, found.params, choose(better, found, best))

    lowest, zero = xp.asarray(-xp.inf, start.dtype), xp.asarray(0, xp.int32)
    nothing = Solution(start, xp.nan * xp.outer(start, start), lowest, status_of(zero > 0), zero, -lowest)
    best = while_loop(xp, lambda search: search.turn < 4 + len(rescues), attempt, _Search(zero, start, nothing)).best
    return or_vanishing(objective, best, tol, max_iter)


def needs_further_starts(objective: Objective[Data]) -> Scalar:
    """Whether `highest_maximum` would go on after reaching a first maximum."""
    return False if objective.form.is_concave else _has_outliers(objective) | _is_small(objective)


def _reach(objective: Objective[Data]) -> Scalar:
    """Standardised rows of normal data are hardly ever this long."""
    return 6 + 2 * objective.form.split(objective.spec.free)[1].any(axis=1).sum() ** 0.5


def _has_outliers(objective: Objective[Data]) -> Array | bool:
    return objective.data.radius > _reach(objective)


def _is_small(objective: Objective[Data]) -> Array:
    few = objective.summary.nobs < _FEW_ROWS_PER_PARAMETER * objective.spec.free.sum()
    return few & objective.form.family.has_heavy_tails
