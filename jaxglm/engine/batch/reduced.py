"""The members of a batch that have common separation, or lack a level: what is left of them is fitted as a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxglm.core.rows import Rows
from jaxglm.core.solution import Status
from jaxglm.core.spec import ModelSpec
from jaxglm.core.standardiser import Standardiser
from jaxglm.engine.batch.kernel import MemberFits
from jaxglm.engine.options import Options
from jaxglm.engine.separation.reduction import Limit, Moves, Reduction
from jaxglm.engine.separation.row_sets import RowSets
from jaxglm.engine.tiling import Tiling


@dataclass(frozen=True)
class Reducer:
    """Nothing is computed until some members fail."""

    spec: ModelSpec
    options: Options
    tiling: Tiling
    #: Gives the standardiser, the standardised matrix as (columns, rows), and the rows that are used.
    columns: Callable[[], tuple[Standardiser, np.ndarray, np.ndarray]]
    #: For members with rows of their own: the places of those in that matrix, as (members, rows).
    places: Callable[[np.ndarray], np.ndarray] | None = None
    #: A quicker way to the members' responses and weights than with their matrices.
    responses: Callable[[np.ndarray], Rows] | None = None
    #: Whether to count before any member is tried.
    comes_first: bool = False

    @cached_property
    def reduction(self) -> Reduction:
        standardiser, X, used = self.columns()
        return Reduction(Moves.of(self.spec), RowSets.of(self.spec, X, used), self.tiling.placement.dtype, standardiser)

    @property
    def drops_rows(self) -> bool:
        """Whether a weight of zero does for a row that is settled. It would be missed among clusters and in `nobs`."""
        counts_rows = self.options.cov == "cluster" or self.options.family.has_dispersion
        return self.reduction.moves.settle_whole_rows and not counts_rows

    @property
    def drops_columns(self) -> bool:
        """Whether a column of zeros fixes a coefficient, so that the program of the healthy members serves."""
        return self.places is not None and self.drops_rows

    def limits(self, numbers: np.ndarray, rows: Rows) -> dict[int, Limit]:
        """By the members' numbers."""
        y, used = self._flat(rows.y), self._flat(rows.weights) > 0
        used = np.broadcast_to(used, (len(numbers), used.shape[1]))
        found = self.reduction.limits(y, used, self.places and self.places(numbers))
        return {int(numbers[turn]): limit for turn, limit in found.items()}

    def remaining(self, numbers: np.ndarray, limits: list[Limit], shared: Rows, own: Rows) -> Rows:
        """The members' own rows in their limits."""
        tiling, rows = self.tiling, shared.overlaid(own)
        y, places = self._flat(rows.y), self.places and self.places(numbers)
        if not self.drops_rows:
            lost = tiling.vectors(~self.reduction.possible(limits, y, places), bool)
            return own._replace(possible=np.ascontiguousarray(~lost.swapaxes(1, 2)))
        own = own._replace(
            weights=np.asarray(rows.weights) * tiling.vectors(self.reduction.unsettled(limits, y, places), bool)
        )
        if self.drops_columns:
            members, columns = np.nonzero(~np.array([limit.free for limit in limits])[:, self.spec.form.n_intercepts :])
            np.asarray(own.X)[members, :, columns] = 0
        return own

    def in_limits(self, limits: list[Limit], fits: MemberFits) -> MemberFits:
        """The fits of what remained, as those of the whole members."""
        n_diverging = np.array([limit.n_diverging for limit in limits], int)
        status = np.where(n_diverging > 0, Status.SEPARATION, fits.solution.status)
        return fits._replace(
            solution=fits.solution._replace(status=status),
            estimated=np.broadcast_to(self.spec.free, fits.estimated.shape),
            df_test=fits.df_test - n_diverging * (self.options.cov != "cluster"),
            signs=np.reshape([limit.signs for limit in limits], fits.estimated.shape)
            + (0 if fits.signs is None else fits.signs),
            limits=np.array(limits, object),
        )

    def _flat(self, tiles: object) -> np.ndarray:
        """As (members, rows), with one row if it is shared."""
        values = np.asarray(tiles).reshape(-1, self.tiling.capacity)
        return values if self.places else values[:, : self.reduction.sets.n_rows]
