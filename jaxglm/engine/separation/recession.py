"""Settling, exactly and on the host, whether a problem has a finite and unique maximum."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from jaxglm.core.families.base import against_all
from jaxglm.core.objective import Objective
from jaxglm.engine.data import TiledData
from jaxglm.engine.rank import r_factor_of
from jaxglm.engine.separation.constraints import ListedConstraints, SeparationConstraints, is_single_peaked
from jaxglm.engine.separation.projection import Cone

#: By bytes per value: rows that overlap by less than this, in standardised units, count as tied.
TIE = {8: 1e-7, 4: 1e-5}


@dataclass(frozen=True)
class RecessionCone:
    """The directions along which the likelihood rises for ever. They lie in a subspace, the `span` of `cone`."""

    cone: Cone
    precision: float  # of the cone's span

    @classmethod
    def of_facets(cls, span: np.ndarray, facets: np.ndarray, precision: float) -> "RecessionCone":
        return cls(Cone(ListedConstraints(facets @ span.T), np.ones(len(facets), bool), span, ridge=0), precision)

    def reduced(self) -> "RecessionCone":
        """The same, without the problem's rows."""
        return RecessionCone.of_facets(self.cone.span, self.cone.facets(), self.precision)

    @property
    def is_listed(self) -> bool:
        """Whether it is given by its facets, as after common separation, and not by the rows."""
        return isinstance(self.cone.constraints, ListedConstraints)

    @cached_property
    def _simplex(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Independent facets, and their inverse. A function keeps its sign just if its weights on them have one."""
        constraints, span = self.cone.constraints, self.cone.span
        if not isinstance(constraints, ListedConstraints) or len(constraints.matrix) > span.shape[1]:
            return None
        facets = constraints.matrix[self.cone.among] @ span
        left, singular, right = np.linalg.svd(facets, full_matrices=False)
        return (facets, right.T / singular @ left.T) if (singular > 1e-4).all() else None

    def signs(self, functionals: np.ndarray, thorough: bool = True) -> np.ndarray:
        """Where each linear function of the parameters goes: 0 if it stays finite, +1 or -1, or NaN if it depends.

        Unless `thorough`, only the fitted rows' own constraints are recognised, and the rest that move are NaN.
        """
        functionals = functionals / np.abs(functionals).max(axis=1, keepdims=True).clip(1e-300)
        projected = functionals @ self.cone.span
        lengths = np.linalg.norm(projected, axis=1)
        moving = lengths > self.precision * np.linalg.norm(functionals, axis=1)
        unit = projected[moving] / lengths[moving, None]
        signs = np.zeros(len(functionals))
        if self._simplex is not None:
            facets, edges = self._simplex
            mix, tol = unit @ edges, max(self.precision, 1e-9)
            on_facets = np.abs(mix @ facets - unit).max(axis=1) <= tol
            rises, falls = on_facets & (mix >= -tol).all(axis=1), on_facets & (mix <= tol).all(axis=1)
            signs[moving] = np.where(rises, 1, np.where(falls, -1, np.nan))
        elif thorough:
            _, first, repeat = np.unique(unit.round(11), axis=0, return_index=True, return_inverse=True)
            signs[moving] = self.cone.signs(unit[first], max(self.precision, 1e-9))[repeat.ravel()]
        else:
            signs[moving] = np.select([self.cone.is_normal(unit), self.cone.is_normal(-unit)], [1, -1], np.nan)
        return signs


def find_limit(
    objective: Objective[TiledData], reduced: Objective[TiledData] | None = None
) -> tuple[RecessionCone, Objective[TiledData]] | None:
    """The cone, and the objective that remains in its limit, which has a finite maximum. None for a healthy one.

    `reduced` is what remains once common separation is settled. The search then covers only that.
    """
    spec, data = objective.spec, objective.data
    rows, tie = data.used_rows, TIE[data.dtype.itemsize]
    constraints = SeparationConstraints(spec, data.matrix.take(rows), data.y[rows])
    free = np.eye(len(spec.free))[:, spec.free]
    tied, searched = constraints.real.copy(), free
    if reduced is not None:
        tied &= np.take_along_axis(np.asarray(reduced.data.rows.possible)[:, rows], constraints.pairs[1], axis=0)
        searched = np.eye(len(spec.free))[:, reduced.spec.free]
    tied = always_zero(constraints, tied, searched, tie)
    span, precision = null_space(constraints, tied, free, tie / 10)
    if not span.shape[1]:
        return None

    # A level stays possible where no direction moves its score against the observed one. Random ones tell.
    probes = np.random.default_rng(0).normal(size=(3, span.shape[1])) @ span.T
    n_levels = spec.form.n_intercepts + 1
    pairs = against_all(constraints.y, n_levels) if is_single_peaked(spec.form) else constraints.pairs
    pair, row = np.nonzero(
        np.any([np.abs(constraints.along(probe, pairs)) > 10 * precision for probe in probes], axis=0)
    )
    possible = np.ones((n_levels, data.n_rows), bool)
    possible[pairs[1][pair, row], rows[row]] = False
    growing = constraints.real & ~np.take_along_axis(possible[:, rows], constraints.pairs[1], axis=0)

    remaining = Objective(spec._replace(free=free_in_limit(spec.free, span)), data.with_rows(possible=possible))
    return RecessionCone(Cone(constraints, growing, span, ridge=0), precision), remaining


def free_in_limit(free: np.ndarray, span: np.ndarray) -> np.ndarray:
    """The parameters that are left to fit, once one is held for each direction of the `span`."""
    still_free = free.copy()
    *_, pivots = linalg.qr(span.T, mode="r", pivoting=True)
    still_free[pivots[: span.shape[1]]] = False
    return still_free


def always_zero(
    constraints: SeparationConstraints | ListedConstraints, tied: np.ndarray, free: np.ndarray, tie: float
) -> np.ndarray:
    """Those of the `tied` constraints that no direction can raise without lowering another.

    Once a direction has raised some constraints they need no further care, as enough of it can be added to any other.
    """
    while tied.any():
        found = Cone(constraints, tied, free, ridge=tie).project(constraints.summed_normal(tied) @ free)
        if found.slacks is None or not (raised := found.slacks > 100 * found.rounding).any():
            break
        tied &= ~raised
    return tied


def null_space(
    constraints: SeparationConstraints | ListedConstraints, tied: np.ndarray, free: np.ndarray, tol: float
) -> tuple[np.ndarray, float]:
    """The directions that leave the `tied` constraints at zero, and a bound on their error."""
    blocks = (normals[:, free.any(axis=1)] for normals in constraints.normal_blocks(tied))
    _, singular, directions = np.linalg.svd(r_factor_of(blocks, free.shape[1]))
    null = singular <= tol * singular.max(initial=0)
    noise = singular[null].max(initial=0) + 1e-15 * singular.max(initial=0)
    return free @ directions[null].T, float(np.clip(100 * noise / singular[~null].min(initial=np.inf), 1e-12, 1e-4))
