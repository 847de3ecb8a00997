"""A start for a large problem that leaves one exact Hessian to compute.

Fit a subsample, keep its Hessian, and take steps on all rows with scores alone, which cost a
fraction of a Hessian. Nothing here can change the answer, only the time that it takes.
"""

import numpy as np

from jaxglm.core import newton
from jaxglm.core.screen import largest_variance
from jaxglm.model.problem import Problem

_LEAST_ROWS_PER_PARAMETER = 40
_MOST_SAMPLE_STEPS = 12
_MOST_SCORE_STEPS = 15


def warm_start(problem: Problem, tol: float) -> tuple[np.ndarray, float] | None:
    """The start, and a tolerance that is `tol` or safely looser. None where there is nothing to gain."""
    n_rows = len(problem.y)
    size = max(min(n_rows // 32, 2**17), _LEAST_ROWS_PER_PARAMETER * len(problem.free), 8192)
    if n_rows < 4 * size:
        return None
    sample = _subsample(problem, size)
    if sample is None:
        return None
    # The sample carries the weight of all rows, so its own standard error is this many of theirs.
    sample_error = np.sqrt(problem.total_weight / size)
    rough = newton.maximise(sample.derivatives, problem.start(), problem.free, 3 * sample_error, _MOST_SAMPLE_STEPS)
    if not np.isfinite(rough.cov).all():
        return None
    # Where every standard error is tiny, a last step of 1e-4 of one leaves the Hessian as good as exact.
    tol = max(tol, min(1e-4, 1e-6 / np.sqrt(largest_variance(rough.cov))))
    return newton.approach(problem.score, rough.params, rough.cov, tol / 1.5, _MOST_SCORE_STEPS, worst_rate=0.7), tol


def _subsample(problem: Problem, size: int) -> Problem | None:
    """Rows spread over the whole table, with more from rare levels, weighted to the level totals."""
    y, n_levels = problem.y, problem.layout.n_levels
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
