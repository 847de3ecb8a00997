"""What the tests of a `Fits` need to know of all its members at once."""

from typing import NamedTuple

import numpy as np

from jaxglm.core.families.base import FAR
from jaxglm.core.penalties import ElasticNet
from jaxglm.core.solution import Status
from jaxglm.engine.batch.fitted import FittedBatch
from jaxglm.engine.separation.reduction import Limit
from jaxglm.errors import DataError
from jaxglm.inference.hypotheses import Combinations


class Estimates(NamedTuple):
    values: np.ndarray  # (members, combinations)
    cov: np.ndarray
    #: The members that only their own fit can answer for.
    open: np.ndarray


def refuse_shrinkage(batch: FittedBatch, tool: str) -> None:
    if isinstance(batch.shared.options.penalty, ElasticNet):
        raise DataError(f"{tool} has no meaning with ElasticNet, whose estimates are shrunk.")


def estimates(batch: FittedBatch, read: Combinations) -> Estimates:
    """A combination can be finite under separation though its parts are not."""
    results, used = batch.results, np.flatnonzero(read.matrix.any(axis=0))
    matrix, coef, cov = read.matrix[:, used], results.coef[:, used], results.cov[:, used[:, None], used]
    incomplete = batch.has_fit & ~np.isfinite(coef).all(axis=1)
    signs, known = np.zeros((len(coef), len(matrix))), dict[Limit, np.ndarray]()
    for number in np.flatnonzero(incomplete).tolist():
        if (limit := results.limits.get(number)) is None:
            continue
        if limit not in known:
            structure = batch.shared.level_sets[batch.shared.level_set_of[number]].structure
            if structure.form != limit.spec.form:
                continue
            weights = np.zeros((len(matrix), len(limit.free)))
            weights[:, structure.reported] = read.matrix[:, results.names.get_indexer(structure.names)]  # pyright: ignore[reportArgumentType]
            known[limit] = limit.signs_of(weights)
        finite = results.finite_part[number][used]
        if (np.abs(finite) == FAR).any():  # an infinite size is no part of the limit
            continue
        coef[number], cov[number] = finite, results.finite_cov[number][used[:, None], used]
        signs[number], incomplete[number] = known[limit], False
    touched, lacks_error = (matrix != 0).T, np.isnan(cov.diagonal(axis1=1, axis2=2))
    values = np.where(np.isfinite(coef), coef, 0) @ matrix.T - read.values
    values = np.where(signs == 0, values, np.where(signs == 0, 1, signs) * np.inf)
    values[~np.isfinite(coef) @ touched] = np.nan
    cov = matrix @ np.nan_to_num(cov) @ matrix.T
    cov[lacks_error @ touched | ~np.isfinite(values)] = np.nan
    is_open = (incomplete & ((results.status != Status.OK) | np.isinf(coef).any(axis=1))) | results.degenerate
    kept = [batch.singles.get(number, True) is not None for number in np.flatnonzero(is_open).tolist()]
    return Estimates(values, cov, np.flatnonzero(is_open)[np.array(kept, bool)])
