"""`Aliasing`: the columns that repeat earlier ones, and how."""

from dataclasses import dataclass

import numpy as np

from jaxglm.core.backend import Array
from jaxglm.core.standardiser import Standardiser


@dataclass(frozen=True)
class Aliasing:
    aliased: np.ndarray  # for each column
    standardiser: Standardiser
    #: As columns: the combinations of [1, (x - centre) / scale] that are zero in every fitted row.
    relations: np.ndarray | None = None

    @classmethod
    def none(cls, standardiser: Standardiser) -> "Aliasing":
        return cls(np.zeros(len(standardiser.centre), bool), standardiser)

    def breaks_relations(self, X: Array) -> np.ndarray:
        """The rows in which an aliased column does not follow the others as it did in fitting."""
        if self.relations is None:
            return np.zeros(len(X), bool)
        centre, scale, _ = self.standardiser
        design = np.column_stack([np.ones(len(X)), (np.asarray(X) - centre) / scale])
        broken = np.abs(design @ self.relations) > 1e-5 * (1 + np.abs(design) @ np.abs(self.relations))
        return np.asarray(broken.any(axis=1))

    def undetermined(self, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns in a relation that was not `expected`; and those of them whose relation has a constant."""
        relations = np.zeros((1 + len(expected), 0)) if self.relations is None else self.relations
        relations = relations[:, ~expected[self.aliased]]
        slopes = np.where(np.abs(relations[1:]) > 1e-7, relations[1:], 0)
        shifts = slopes * (self.standardiser.centre / self.standardiser.scale)[:, None]
        constant = np.abs(relations[0] - shifts.sum(axis=0)) > 1e-7 * (1 + np.abs(shifts).sum(axis=0))
        return np.any(slopes, axis=1), np.any(slopes[:, constant], axis=1)
