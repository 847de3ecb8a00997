"""Settling, exactly and on the host, whether a problem has a finite and unique maximum."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from jaxglm.core.families.base import against_all
from jaxglm.model.cone import Cone
from jaxglm.model.margins import ListedMargins, Margins, is_single_peaked
from jaxglm.model.problem import Problem
from jaxglm.model.rank import triangle_of

#: By bytes per value: rows that overlap by less than this, in standardised units, count as tied.
_TIE = {8: 1e-7, 4: 1e-5}


@dataclass(frozen=True)
class Limit:
    """The directions along which the likelihood rises for ever."""

    cone: Cone
    precision: float  # of the cone's span

    @classmethod
    def of_edges(cls, span: np.ndarray, edges: np.ndarray, precision: float) -> "Limit":
        return cls(Cone(ListedMargins(edges @ span.T), np.ones(len(edges), bool), span, ridge=0), precision)

    def reduced(self) -> "Limit":
        """The same, without the problem's rows."""
        return Limit.of_edges(self.cone.span, self.cone.edges(), self.precision)

    def signs(self, functionals: np.ndarray, thorough: bool = True) -> np.ndarray:
        """Where each linear function of the parameters goes: 0 if it stays finite, +1 or -1, or NaN if it depends.

        Unless `thorough`, only the fitted rows' own margins are recognised, and the rest that move are NaN.
        """
        functionals = functionals / np.abs(functionals).max(axis=1, keepdims=True).clip(1e-300)
        projected = functionals @ self.cone.span
        lengths = np.linalg.norm(projected, axis=1)
        moving = lengths > self.precision * np.linalg.norm(functionals, axis=1)
        unit = projected[moving] / lengths[moving, None]
        signs = np.zeros(len(functionals))
        if thorough:
            _, first, repeat = np.unique(unit.round(11), axis=0, return_index=True, return_inverse=True)
            signs[moving] = self.cone.signs(unit[first], max(self.precision, 1e-9))[repeat.ravel()]
        else:
            signs[moving] = np.select([self.cone.is_normal(unit), self.cone.is_normal(-unit)], [1, -1], np.nan)
        return signs


def find_limit(problem: Problem) -> tuple[Limit, Problem] | None:
    """The limit, and the problem that remains in it, which has a finite maximum. None for a healthy problem."""
    rows, tie = problem.used_rows, _TIE[problem.dtype.itemsize]
    margins = Margins(problem, problem.matrix.take(rows), problem.y[rows])
    free = np.eye(len(problem.free))[:, problem.free]
    tied = _always_zero(margins, free, tie)
    span, precision = _null_space(margins, tied, free, tie / 10)
    if not span.shape[1]:
        return None

    # A level stays possible where no direction moves its score against the observed one. Random ones tell.
    probes = np.random.default_rng(0).normal(size=(3, span.shape[1])) @ span.T
    n_levels = problem.layout.n_intercepts + 1
    contests = against_all(margins.y, n_levels) if is_single_peaked(problem.layout) else margins.contests
    contest, row = np.nonzero(
        np.any([np.abs(margins.along(probe, contests)) > 10 * precision for probe in probes], axis=0)
    )
    possible = np.ones((n_levels, len(problem.y)), bool)
    possible[contests[1][contest, row], rows[row]] = False
    growing = margins.real & ~np.take_along_axis(possible[:, rows], margins.contests[1], axis=0)

    still_free = problem.free.copy()
    *_, pivots = linalg.qr(span.T, mode="r", pivoting=True)
    still_free[pivots[: span.shape[1]]] = False
    return Limit(Cone(margins, growing, span, ridge=0), precision), problem.with_rows(
        free=still_free, possible=possible
    )


def _always_zero(margins: Margins, free: np.ndarray, tie: float) -> np.ndarray:
    """The margins that no direction can raise without lowering another.

    Once a direction has raised some margins they need no further care, as enough of it can be added to any other.
    """
    tied = margins.real.copy()
    while tied.any():
        found = Cone(margins, tied, free, ridge=tie).project(margins.summed_normal(tied) @ free)
        if found.margins is None or not (raised := found.margins > 100 * found.rounding).any():
            break
        tied &= ~raised
    return tied


def _null_space(margins: Margins, tied: np.ndarray, free: np.ndarray, tol: float) -> tuple[np.ndarray, float]:
    """The directions that leave the `tied` margins at zero, and a bound on their error."""
    blocks = (normals[:, free.any(axis=1)] for normals in margins.normal_blocks(tied))
    _, singular, directions = np.linalg.svd(triangle_of(blocks, free.shape[1]))
    null = singular <= tol * singular.max(initial=0)
    noise = singular[null].max(initial=0) + 1e-15 * singular.max(initial=0)
    return free @ directions[null].T, float(np.clip(100 * noise / singular[~null].min(initial=np.inf), 1e-12, 1e-4))
