"""Projection onto the cone of directions that keep to a set of linear constraints."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxglm.engine.separation.constraints import ListedConstraints, SeparationConstraints
from jaxglm.errors import ConvergenceError

_MOST_ROUNDS = 500
_BATCH = 2048
_SAME = 1e-11
_MOST_PRUNED = 300


class Projection(NamedTuple):
    direction: np.ndarray
    slacks: np.ndarray | None  # None where the direction is negligible
    rounding: float  # slacks within this of zero are zero
    binding: np.ndarray  # the normals that hold the direction back


class Cone:
    """Vectors are in the coordinates of `span`, a matrix with orthonormal columns.

    Only a working set of constraints enters the least-squares problem, and those that its solution breaks
    are added, so the cost is a few passes over the rows. A `ridge` on the multipliers keeps constraints
    that are equal up to rounding from counting as different.
    """

    def __init__(
        self, constraints: SeparationConstraints | ListedConstraints, among: np.ndarray, span: np.ndarray, ridge: float
    ) -> None:
        self.constraints, self.among, self.span, self.ridge = constraints, among, span, ridge
        self._working = np.empty((0, span.shape[1]))

    def project(self, target: np.ndarray, negligible: float = 0) -> Projection:
        working, size = self._working, len(target)
        for _ in range(_MOST_ROUNDS):
            multipliers = _multipliers(working, target, self.ridge)
            direction = target + multipliers @ working
            length = np.linalg.norm(direction)
            rounding = max(1e-14, 2 * self.ridge**2) * (np.linalg.norm(target) + multipliers.sum())
            binding = working[multipliers > 0]
            self._working = working if len(working) <= (3 if self.ridge else 40) * size + 16 else binding
            if length <= max(negligible, 10 * rounding):
                return Projection(direction, None, rounding, binding)
            rounding += self.ridge * length / 10
            slacks = np.where(self.among, self.constraints.along(self.span @ direction), 0)
            broken = np.flatnonzero(slacks < -rounding)
            if not len(broken):
                return Projection(direction, slacks, rounding, binding)
            # Equal slacks are mostly repeated rows, of which one is enough.
            distinct = broken[np.unique(slacks.flat[broken], return_index=True)[1]]
            ranks = np.unique(np.geomspace(1, len(distinct), 2 * size + 16).astype(int) - 1)
            working = np.vstack([self._working, self.constraints.normals(distinct[ranks]) @ self.span])
        raise ConvergenceError("Could not settle whether the data are separated. Try fewer or less collinear terms.")

    def facets(self) -> np.ndarray:
        """Unit normals that define the cone. Where they are few, none follows from the others."""
        normals = np.vstack(
            [
                np.empty((0, self.span.shape[1])),
                *(block @ self.span for block in self.constraints.normal_blocks(self.among)),
            ]
        )
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        normals = normals[np.unique(normals.round(9) + 0.0, axis=0, return_index=True)[1]]
        for position in reversed(range(len(normals)) if len(normals) <= _MOST_PRUNED else ()):
            others = np.delete(normals, position, axis=0)
            if np.linalg.norm(_multipliers(others, -normals[position], 0) @ others - normals[position]) < 1e-9:
                normals = others
        return normals

    def is_normal(self, vectors: np.ndarray) -> np.ndarray:
        """Which unit vectors are the normal of one of the constraints."""
        probes, known = self._fingerprints
        if not len(known):
            return np.zeros(len(vectors), bool)
        prints = vectors @ probes
        nearest = known[np.minimum(np.searchsorted(known[:, 0], prints[:, 0] - _SAME), len(known) - 1)]
        return np.all(np.abs(nearest - prints) <= _SAME, axis=1)

    @cached_property
    def _fingerprints(self) -> tuple[np.ndarray, np.ndarray]:
        """Two random directions, and each unit normal's products with them, sorted by the first."""
        probes = np.random.default_rng(0).normal(size=(self.span.shape[1], 2))
        blocks = (normals @ self.span for normals in self.constraints.normal_blocks(self.among))
        known = np.vstack(
            [np.empty((0, 2)), *(block @ probes / np.linalg.norm(block, axis=1)[:, None] for block in blocks)]
        )
        return probes, known[np.argsort(known[:, 0])]

    def signs(self, vectors: np.ndarray, tol: float) -> np.ndarray:
        """The sign that each unit vector's product keeps over the whole cone, or NaN if it takes both."""
        leaning = vectors @ self._inside
        signs = np.full(len(vectors), np.nan)
        for sign in (1, -1):
            tried = np.flatnonzero(np.isnan(signs) & (sign * leaning >= -tol))
            signs[tried[self._never_negative(sign * vectors[tried], tol)]] = sign
        return signs

    @cached_property
    def _inside(self) -> np.ndarray:
        """Some direction in the cone, which rules out one sign of most vectors."""
        found = self.project(self.constraints.summed_normal(self.among) @ self.span)
        return found.direction * (0 if found.slacks is None else 1 / np.linalg.norm(found.direction))

    def _never_negative(self, vectors: np.ndarray, tol: float) -> np.ndarray:
        """Which unit vectors have a product of at least zero with every direction in the cone."""
        result = np.zeros(len(vectors), bool)
        for start in range(0, len(vectors), _BATCH):
            pending = np.arange(start, min(start + _BATCH, len(vectors)))
            while len(pending):
                # The evidence for one vector usually settles many of the others.
                found, batch = self.project(-vectors[pending[0]], tol), vectors[pending]
                if found.slacks is None:
                    mix = batch @ np.linalg.pinv(found.binding)
                    settled = (mix >= 0).all(axis=1) & (np.linalg.norm(mix @ found.binding - batch, axis=1) <= tol)
                else:
                    settled = batch @ found.direction < -tol * np.linalg.norm(found.direction) - 1e3 * found.rounding
                settled[0] = True
                result[pending[settled]] = found.slacks is None
                pending = pending[~settled]
        return result


def _multipliers(normals: np.ndarray, target: np.ndarray, ridge: float) -> np.ndarray:
    """The non-negative mix of `normals` that comes closest to cancelling `target`."""
    from scipy.optimize import lsq_linear, nnls

    if not len(normals):
        return np.empty(0)
    system = np.vstack([normals.T, ridge * np.eye(len(normals))]) if ridge else normals.T
    wanted = np.r_[-target, np.zeros(len(system) - len(target))]
    mix = nnls(system, wanted, maxiter=100 * max(system.shape))[0]
    # nnls is much the quicker, but among tied columns it sometimes returns a point that is not the solution.
    slopes = system.T @ (wanted - system @ mix)
    if np.where(mix > 0, np.abs(slopes), slopes).max() <= 1e-14 * (np.linalg.norm(target) + mix.sum()):
        return mix
    return lsq_linear(system, wanted, (0, np.inf), method="bvls", tol=1e-15, max_iter=100 * max(system.shape)).x
