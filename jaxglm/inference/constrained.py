"""Maximising a fit's likelihood under linear constraints. It uses the fit's own program, so it compiles nothing."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxglm.core import newton
from jaxglm.core.derivatives import Derivatives
from jaxglm.model.problem import Problem

# The last step is still taken, so this leaves an error of about 1e-9 in a log-likelihood.
_TOL = 1e-3
_INEXACT_TOL = 1e-5


class Point(NamedTuple):
    """A maximum. `value` includes any penalty, and is NaN if it was not reached."""

    params: np.ndarray
    value: float
    information: np.ndarray
    score: np.ndarray


@np.errstate(all="ignore")
def point_at(problem: Problem, params: np.ndarray) -> Point:
    at = problem.penalised(params)
    return Point(params, float(at.loglik), at.information, at.score)


@dataclass(frozen=True)
class Constraints:
    """`matrix @ params` is held at given values. Its rows must be independent among the free parameters."""

    problem: Problem
    matrix: np.ndarray

    @cached_property
    def _bases(self) -> tuple[np.ndarray, np.ndarray]:
        """The shortest move that changes each value by 1, and an orthonormal basis of the moves that change none."""
        free, n_held = self.problem.free, len(self.matrix)
        rotation = np.zeros((len(free), free.sum()))
        rotation[free], triangle = np.linalg.qr(self.matrix[:, free].T, mode="complete")
        return np.linalg.solve(triangle[:n_held], rotation[:, :n_held].T).T, rotation[:, n_held:]

    def slopes(self, point: Point) -> np.ndarray:
        """The derivative of the constrained maximum in the values that are held."""
        return point.score @ self._bases[0]

    @np.errstate(all="ignore")
    def maximum(self, values: np.ndarray, near: Point) -> Point:
        """Starts where the quadratic approximation at `near` has its maximum."""
        across, within = self._bases
        move = across @ (values - self.matrix @ near.params)
        follow = -newton.inverse_among(within.T @ near.information @ within, np.ones(within.shape[1], bool))
        follow = within @ follow @ within.T @ near.information @ move
        found = self._climb(near.params + move + np.nan_to_num(follow))
        return found if np.isfinite(found.value) else self._climb(near.params + move)

    def _climb(self, start: np.ndarray) -> Point:
        problem, within = self.problem, self._bases[1]
        last = point_at(problem, start)
        if not within.shape[1] or not np.isfinite(last.value):
            return last if np.isfinite(last.value) else last._replace(value=np.nan)

        def evaluate(move: np.ndarray) -> Derivatives:
            nonlocal last
            last = point_at(problem, start + within @ move) if move.any() else last
            return Derivatives(np.float64(last.value), last.score @ within, within.T @ last.information @ within)

        inexact, size = problem.firth is not None, within.shape[1]
        tol = max(
            _INEXACT_TOL if inexact or problem.layout.family.has_dispersion else _TOL, problem.default_tolerance()
        )
        found = newton.maximise(
            evaluate, np.zeros(size), np.ones(size, bool), tol, 2 * newton.MAX_ITER, inexact=inexact, unit=problem.unit
        )
        # Along a direction of separation the information vanishes, but the value has still reached its limit.
        reached = found.converged or (problem.layout.has_limits and found.decrement <= tol)
        params = start + within @ found.params
        score = last.score - last.information @ (params - last.params)
        return Point(params, float(found.loglik) if reached else np.nan, last.information, score)
