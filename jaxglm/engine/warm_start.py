"""Starts that save time on a large table, and starts that rescue an awkward one.

A large table first fits a subsample, keeps its Hessian, and takes steps on all rows with scores alone, which cost a
fraction of a Hessian. Where there are too many parameters for a subsample, L-BFGS takes those steps. That leaves one
exact Hessian to compute. Nothing here can change the answer, only the time that it takes.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxglm.core import newton
from jaxglm.core.backend import Array
from jaxglm.core.existence import largest_variance
from jaxglm.core.objective import Objective
from jaxglm.core.solution import Solution
from jaxglm.core.standardiser import Standardiser
from jaxglm.core.starts import highest_maximum
from jaxglm.engine.data import TiledData
from jaxglm.engine.first_order import rough_descent
from jaxglm.engine.matrix import TiledMatrix
from jaxglm.engine.tiling import power_of_two_below
from jaxglm.engine.whitening import is_plain_matrix, least_squares

_LEAST_ROWS_PER_PARAMETER = 40
_MOST_SAMPLE_STEPS = 12
_MOST_SCORE_STEPS = 15
_MOST_INEXACT_STEPS = 30
_NEAR_FIRTH = 1e-2
_MANY_PARAMETERS = 300
_MUCH_WORK = 5e9


def from_subsample(objective: Objective[TiledData], tol: float, steps: int, loosen: bool) -> Solution | None:
    """The maximum, or None where there is nothing to gain. With `loosen`, `tol` is raised where that is safe."""
    spec = objective.spec
    # Firth's penalty moves the maximum, so there is no point in getting very close to that without it.
    plain, aim = (objective, tol) if spec.firth is None else (objective.with_spec(firth=None), _NEAR_FIRTH)
    sample, rough = _rough_fit(plain) or (None, None)
    if spec.shrinkage is not None:  # with no standard errors to give, the sample's information serves to the end
        if sample is None or rough is None or not rough.converged:
            return None
        information = sample.derivatives(rough.params).information
        return objective.maximise(rough.params, tol, min(steps, _MOST_INEXACT_STEPS), information)
    if rough is not None and np.isfinite(rough.cov).all():
        aim = loosest_tolerance(aim, rough.cov)
        start = newton.quasi_newton_start(plain.score, rough.params, rough.cov, aim / 1.5, _MOST_SCORE_STEPS, 0.7)
    elif _hessian_is_dear(plain):
        start = rough_descent(plain, aim)
    else:
        return None
    return highest_maximum(objective, start, aim if loosen and spec.firth is None else tol, steps)


def loosest_tolerance(tol: float, cov: Array) -> float:
    """Where every standard error is tiny, a last step of 1e-3 of one leaves the Hessian as good as exact."""
    return max(tol, min(1e-3, 1e-6 / float(np.sqrt(largest_variance(cov)))))


def rescues(objective: Objective[TiledData]) -> Iterator[np.ndarray]:
    """Starts to try when the iteration has failed from the usual one."""
    if objective.data.fields.offset is not None:
        yield _against_offset(objective)
    if objective.form.scaled:
        yield _from_centred_scale(objective)


def _against_offset(objective: Objective[TiledData]) -> np.ndarray:
    """Slopes that cancel as much as they can of an offset that would put many rows far into the tails."""
    form, data = objective.form, objective.data
    regression = least_squares(data.with_rows(y=data.rows.offset, offset=None))
    intercepts, slopes = form.split(objective.spec.free)
    regression = regression.with_spec(free=np.r_[intercepts[0], slopes[:, 0]])
    fitted = regression.maximise(regression.start(), regression.default_tolerance(), newton.MAX_ITER).params
    left = data.rows.offset - fitted[1:] @ data.matrix.take(np.arange(data.n_rows))
    start = replace(objective, data=data.with_rows(offset=left)).start()
    shared = np.zeros(slopes.shape)
    shared[:, : form.n_locations if form.family.ordinal else 1] = -fitted[1:, None]
    shift = form.join(np.zeros(len(intercepts)), shared)
    constraints = objective.spec.constraints
    return start + (shift if constraints is None else np.linalg.lstsq(constraints.matrix, shift)[0])


def _from_centred_scale(objective: Objective[TiledData]) -> np.ndarray:
    """Where the scale's columns are far from zero, the likelihood is a curved ridge that Newton's steps creep along.

    Centring them straightens it, and only multiplies the other coefficients by a constant.
    """
    form, data = objective.form, objective.data
    X = data.matrix.take(np.arange(data.n_rows))
    centre = form.split(objective.spec.free)[1][:, -1] * np.average(X, axis=1, weights=data.weights)
    matrix = TiledMatrix.load(X.T, data.matrix.tiling, Standardiser(centre, np.ones(len(X))))
    centred = replace(objective, data=replace(data, matrix=matrix))
    params = centred.maximise(objective.start(), objective.default_tolerance(), newton.MAX_ITER).params
    intercepts, slopes = form.split(params)
    factor = np.exp(centre @ slopes[:, -1])
    return form.join(factor * intercepts, np.column_stack([factor * slopes[:, :-1], slopes[:, -1]]))


def _hessian_is_dear(objective: Objective[TiledData]) -> bool:
    """Whether it costs dozens of scores, and enough to pay for importing and compiling L-BFGS."""
    size, data = len(objective.spec.free), objective.data
    suits = is_plain_matrix(objective) and data.matrix.indicators is None and objective.form.has_limits
    return suits and data.placement.on_cpu and size >= _MANY_PARAMETERS and data.n_rows * size**2 >= _MUCH_WORK


def _rough_fit(objective: Objective[TiledData]) -> tuple[Objective[TiledData], Solution] | None:
    data = objective.data
    size = max(min(data.n_rows // 32, 2**17), _LEAST_ROWS_PER_PARAMETER * int(objective.spec.free.sum()), 8192)
    # Least squares takes one step anyway, and the Hessian of a coded factor costs little more than its score.
    if data.n_rows < 4 * size or objective.form.family.is_quadratic or data.matrix.indicators is not None:
        return None
    subsample = _subsample(objective, size) if data.placement.on_cpu else _some_tiles(data, size)
    if subsample is None:
        return None
    # The sample carries the weight of all rows, so its own standard error is this many of theirs.
    sample, sample_error = replace(objective, data=subsample), np.sqrt(objective.scales.information / size)
    return sample, sample.maximise(objective.start(), 3 * sample_error, _MOST_SAMPLE_STEPS)


def _some_tiles(data: TiledData, size: int) -> TiledData | None:
    """On an accelerator, whole tiles are taken where they lie."""
    stride = power_of_two_below(min(data.n_rows / size, data.matrix.tiling.tiles_per_block))
    return data.strided(stride) if stride >= 4 else None


def _subsample(objective: Objective[TiledData], size: int) -> TiledData | None:
    """Rows spread over the whole table, with more from rare levels, weighted to the level totals."""
    data, counts, generator = objective.data, objective.summary.counts, np.random.default_rng(0)
    y = np.zeros(data.n_rows, np.int8) if objective.form.family.numeric else data.y

    def spread(n_rows: int, wanted: int, run: int = 1) -> np.ndarray:
        """A run of rows at random from each chunk, which suits sorted and periodic data alike."""
        chunk = max(run, -(-n_rows * run // wanted))
        starts = np.arange(0, n_rows, chunk)
        rows = ((starts + generator.integers(chunk - run + 1, size=len(starts)))[:, None] + np.arange(run)).ravel()
        return rows[rows < n_rows]

    quota = max(size // (4 * len(counts)), 1)
    rows = spread(len(y), size, run=4)  # neighbouring rows share a cache line
    rare = np.bincount(y[rows], minlength=len(counts)) < quota
    if rare.any():
        members = [np.flatnonzero(y == level) for level in np.flatnonzero(rare)]
        rows = np.sort(np.concatenate([rows[~rare[y[rows]]], *(part[spread(len(part), quota)] for part in members)]))
    weights = data.weights_at(rows)
    sampled = np.bincount(y[rows], weights, len(counts))
    return data.take(rows, weights * (counts / sampled)[y[rows]]) if sampled.all() else None
