"""A start for a large problem that leaves one exact Hessian to compute.

Fit a subsample, keep its Hessian, and take steps on all rows with scores alone, which cost a
fraction of a Hessian. Nothing here can change the answer, only the time that it takes.
"""

import numpy as np

from jaxglm.core import newton
from jaxglm.model.problem import Problem

_LEAST_ROWS_PER_PARAMETER = 40
_MOST_SAMPLE_STEPS = 12
_MOST_SCORE_STEPS = 15


def warm_start(problem: Problem, tol: float) -> np.ndarray | None:
    """None where the problem is too small to gain, or the subsample does not resemble it."""
    n_rows, block = len(problem.y), min(problem.matrix.tiling.length, 2**14)
    size = max(min(n_rows // 24, 2**17), _LEAST_ROWS_PER_PARAMETER * len(problem.free), 8192)
    size = -(-size // block) * block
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
    return newton.approach(problem.score, rough.params, rough.cov, tol / 2, _MOST_SCORE_STEPS)


def _subsample(problem: Problem, size: int) -> Problem | None:
    """Rows spread over the whole table, with more from rare levels, weighted to the level totals."""
    y, n_levels = problem.y, problem.layout.n_levels
    generator = np.random.default_rng(0)

    def spread(n_rows: int, wanted: int) -> np.ndarray:
        """One row at random from each stretch, which suits sorted and periodic data alike."""
        stretch = -(-n_rows // wanted)
        return np.unique(np.minimum(np.arange(0, n_rows, stretch) + generator.integers(stretch, size=-(-n_rows // stretch)), n_rows - 1))

    quota = max(size // (4 * n_levels), 1)
    rows = spread(len(y), size)
    rare = np.bincount(y[rows], minlength=n_levels) < quota
    if rare.any():
        members = [np.flatnonzero(y == level) for level in np.flatnonzero(rare)]
        rows = spread(len(y), size - quota * len(members))
        rows = np.sort(np.concatenate([rows[~rare[y[rows]]], *(part[spread(len(part), quota)] for part in members)]))
    weights = np.ones(len(rows)) if problem.weights is None else problem.weights[rows]
    sampled = np.bincount(y[rows], weights, n_levels)
    return problem.on_rows(rows, weights * (problem.counts / sampled)[y[rows]]) if sampled.all() else None
