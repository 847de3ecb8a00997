"""A start for a large problem that leaves one exact Hessian to compute.

Fit a subsample, keep its Hessian, and take steps on all rows with scores alone, which cost a
fraction of a Hessian. Where there are too many parameters for a subsample, L-BFGS takes those steps.
Nothing here can change the answer, only the time that it takes.
"""

from dataclasses import replace

import numpy as np

from jaxglm.core import newton
from jaxglm.core.screen import largest_variance
from jaxglm.model.first_order import rough_descent
from jaxglm.model.problem import Problem
from jaxglm.model.whitening import is_plain_matrix
from jaxglm.runtime.matrix import TiledMatrix

_LEAST_ROWS_PER_PARAMETER = 40
_MOST_SAMPLE_STEPS = 12
_MOST_SCORE_STEPS = 15
_NEAR_FIRTH = 1e-2
_MANY_PARAMETERS = 300
_MUCH_WORK = 5e9


def warm_start(problem: Problem, tol: float) -> tuple[np.ndarray, float] | None:
    """The start, and a tolerance that is `tol` or safely looser. None where there is nothing to gain."""
    if problem.firth is not None:  # the penalty moves the maximum, so there is no point in getting very close
        problem, tol = replace(problem, firth=None), _NEAR_FIRTH
    sample, rough = _rough_fit(problem)
    if sample is None or rough is None or not np.isfinite(rough.cov).all():
        return (rough_descent(problem, tol), tol) if _hessian_is_dear(problem) else None
    tol = loosest_tolerance(tol, rough.cov)
    return newton.approach(problem.score, rough.params, rough.cov, tol / 1.5, _MOST_SCORE_STEPS, worst_rate=0.7), tol


def loosest_tolerance(tol: float, cov: np.ndarray) -> float:
    """Where every standard error is tiny, a last step of 1e-3 of one leaves the Hessian as good as exact."""
    return max(tol, min(1e-3, 1e-6 / np.sqrt(largest_variance(cov))))


def rough_information(problem: Problem) -> tuple[np.ndarray, np.ndarray] | None:
    """A start, and an information matrix that can serve every step of a fit that needs no standard errors."""
    sample, rough = _rough_fit(problem)
    if sample is None or rough is None or not rough.converged:
        return None
    return rough.params, sample.derivatives(rough.params).information


def start_from_centred_scale(problem: Problem) -> np.ndarray:
    """Where the scale's columns are far from zero, the likelihood is a curved ridge that Newton's steps creep along.

    Centring them straightens it, and only multiplies the other coefficients by a constant.
    """
    layout, matrix = problem.layout, problem.matrix
    X = matrix.take(np.arange(len(problem.y)))
    centre = layout.split(problem.free)[1][:, -1] * np.average(X, axis=1, weights=problem.weights)
    centred = problem.with_rows(matrix=TiledMatrix.load(X.T, matrix.tiling, centre, np.ones(len(X))))
    params = centred.maximise(problem.start(), problem.default_tolerance(), newton.MAX_ITER).params
    intercepts, slopes = layout.split(params)
    stretch = np.exp(centre @ slopes[:, -1])
    return layout.join(stretch * intercepts, np.column_stack([stretch * slopes[:, :-1], slopes[:, -1]]))


def _hessian_is_dear(problem: Problem) -> bool:
    """Whether it costs dozens of scores, and enough to pay for importing and compiling L-BFGS."""
    size, family = len(problem.free), problem.layout.family
    suits = is_plain_matrix(problem) and problem.matrix.indicators is None and not family.has_dispersion
    return suits and problem.layout.has_limits and size >= _MANY_PARAMETERS and len(problem.y) * size**2 >= _MUCH_WORK


def _rough_fit(problem: Problem) -> tuple[Problem | None, newton.Maximum | None]:
    n_rows = len(problem.y)
    size = max(min(n_rows // 32, 2**17), _LEAST_ROWS_PER_PARAMETER * int(problem.free.sum()), 8192)
    # Least squares takes one step anyway, and the Hessian of a coded factor costs little more than its score.
    gains = n_rows >= 4 * size and not problem.layout.family.has_dispersion and problem.matrix.indicators is None
    sample = _subsample(problem, size) if gains else None
    if sample is None:
        return None, None
    # The sample carries the weight of all rows, so its own standard error is this many of theirs.
    sample_error = np.sqrt(problem.total_weight / size)
    return sample, sample.maximise(problem.start(), 3 * sample_error, _MOST_SAMPLE_STEPS)


def _subsample(problem: Problem, size: int) -> Problem | None:
    """Rows spread over the whole table, with more from rare levels, weighted to the level totals."""
    y = np.zeros(len(problem.y), np.int8) if problem.layout.family.numeric else problem.y
    n_levels = len(problem.counts)
    generator = np.random.default_rng(0)

    def spread(n_rows: int, wanted: int, run: int = 1) -> np.ndarray:
        """A run of rows at random from each stretch, which suits sorted and periodic data alike."""
        stretch = max(run, -(-n_rows * run // wanted))
        starts = np.arange(0, n_rows, stretch)
        rows = ((starts + generator.integers(stretch - run + 1, size=len(starts)))[:, None] + np.arange(run)).ravel()
        return rows[rows < n_rows]

    quota = max(size // (4 * n_levels), 1)
    rows = spread(len(y), size, run=4)  # neighbouring rows share a cache line
    rare = np.bincount(y[rows], minlength=n_levels) < quota
    if rare.any():
        members = [np.flatnonzero(y == level) for level in np.flatnonzero(rare)]
        rows = np.sort(np.concatenate([rows[~rare[y[rows]]], *(part[spread(len(part), quota)] for part in members)]))
    weights = problem.weights_at(rows)
    sampled = np.bincount(y[rows], weights, n_levels)
    return problem.on_rows(rows, weights * (problem.counts / sampled)[y[rows]]) if sampled.all() else None
