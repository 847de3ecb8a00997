"""Maximising a fit's likelihood under linear constraints. It uses the fit's own program, so it compiles nothing."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxglm.core import newton
from jaxglm.core.backend import Array
from jaxglm.core.data import Data
from jaxglm.core.derivatives import Derivatives
from jaxglm.core.information import inverse_positive
from jaxglm.core.objective import Objective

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
def point_at(objective: Objective[Data], params: np.ndarray) -> Point:
    at = objective.penalised(params)
    return Point(params, float(at.loglik), np.asarray(at.information), np.asarray(at.score))


@dataclass(frozen=True)
class Constraints:
    """`matrix @ params` is held at given values. Its rows must be independent among the free parameters."""

    objective: Objective[Data]
    matrix: np.ndarray

    @cached_property
    def _bases(self) -> tuple[np.ndarray, np.ndarray]:
        """The shortest move that changes each value by 1, and an orthonormal basis of the moves that change none."""
        free, n_held = self.objective.spec.free, len(self.matrix)
        rotation = np.zeros((len(free), free.sum()))
        rotation[free], r_factor = np.linalg.qr(self.matrix[:, free].T, mode="complete")
        return np.linalg.solve(r_factor[:n_held], rotation[:, :n_held].T).T, rotation[:, n_held:]

    def slopes(self, point: Point) -> np.ndarray:
        """The derivative of the constrained maximum in the values that are held."""
        return point.score @ self._bases[0]

    @np.errstate(all="ignore")
    def maximum(self, values: np.ndarray, near: Point) -> Point:
        """The maximum at these `values`, climbing from that of the quadratic approximation at `near`."""
        across, within = self._bases
        move = across @ (values - self.matrix @ near.params)
        follow = -np.asarray(inverse_positive(within.T @ near.information @ within))
        follow = within @ (follow @ (move @ near.information @ within))
        found = self._climb(near.params + move + np.nan_to_num(follow))
        return found if np.isfinite(found.value) else self._climb(near.params + move)

    def _climb(self, start: np.ndarray) -> Point:
        objective, within = self.objective, self._bases[1]
        last = point_at(objective, start)
        if not within.shape[1] or not np.isfinite(last.value):
            return last if np.isfinite(last.value) else last._replace(value=np.nan)

        def evaluate(move: Array) -> Derivatives:
            nonlocal last
            last = point_at(objective, start + within @ np.asarray(move)) if move.any() else last
            return Derivatives(np.asarray(last.value), last.score @ within, within.T @ last.information @ within)

        inexact, size = objective.spec.firth is not None, within.shape[1]
        tol = _INEXACT_TOL if inexact or objective.form.family.has_dispersion else _TOL
        if objective.form.family.has_dispersion:  # the likelihood is then in the units of the response
            tol *= min(1, float(objective.scales.information) ** 0.5)
        tol = max(tol, objective.default_tolerance())
        found = newton.maximise(
            evaluate, np.zeros(size), np.ones(size, bool), tol, 2 * newton.MAX_ITER, objective.scales, inexact=inexact
        )
        has_limits = objective.form.has_limits and not objective.form.family.vanishing
        # Along a direction of separation the information vanishes, but the value has still reached its limit.
        reached = found.converged or (has_limits and found.decrement <= tol)
        params = start + within @ np.asarray(found.params)
        score = last.score - last.information @ (params - last.params)
        return Point(params, float(found.loglik) if reached else np.nan, last.information, score)
