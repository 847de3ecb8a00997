"""Whether a maximum is finite, where the Hessian is too large to form.

Along a direction of separation the curvature falls with the score. So the maximum is finite if the least curvature,
as a share of the start's, is well above the score.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from jaxglm.core import derivatives as exact
from jaxglm.core import newton
from jaxglm.core.backend import solve_positive
from jaxglm.core.layout import Layout
from jaxglm.model.problem import Problem
from jaxglm.model.whitening import Whitening, gram_bound
from jaxglm.runtime.placement import compiled
from jaxglm.runtime.tiles import map_rows

# A direction with less than this share of the start's information suggests that there is no unique maximum.
_FLATTEST = 1e-4
# Also about the chance that the probe misses a flat direction.
_PROBE_RESIDUAL = 1e-6
_MOST_PROBE_STEPS = 400
_PROBE_STRIDE = 3


def is_finite(problem: Problem, whitening: Whitening, found: newton.Maximum, score_length: float) -> bool:
    """`score_length` is that of the score at `found`, in the start's standard errors."""
    least = min(max(_FLATTEST, 10 * found.decrement), 1e-2)
    return (
        _is_proved(problem, whitening, found.params, score_length)
        # The curvature of some of the rows is a lower bound, and usually enough.
        or _probe(replace(problem, stride=_PROBE_STRIDE), whitening, found.params, least, _MOST_PROBE_STEPS // 5)
        or _probe(problem, whitening, found.params, least, _MOST_PROBE_STEPS)
    )


def _is_proved(problem: Problem, whitening: Whitening, params: np.ndarray, score_length: float) -> bool:
    """By one Gram matrix, which is enough unless most rows nearly rule out some level.

    Under a canonical link a row's information is a variance over its levels. If each level keeps a share of its
    probability at the start, the row keeps that share of its information, in every direction.
    """
    layout, matrix, weights = problem.layout, problem.matrix, problem.row_weights
    if layout.family.numeric or not layout.canonical or problem.has_offset:
        return False

    def probs(z: np.ndarray) -> np.ndarray:
        return map_rows(compiled(Layout.probs, layout), 4 * layout.n_levels, problem.placement, z)

    def shares_in(turn: int) -> np.ndarray:
        z = layout.link(intercepts, slopes.T @ matrix.stretch(matrix.tiling.spans[turn]))
        return np.nan_to_num((probs(z) / at_start).min(axis=0))

    intercepts, slopes = layout.split(params.astype(problem.dtype))
    at_start = probs(layout.split(problem.start().astype(problem.dtype))[0][:, None])
    shares = np.concatenate(list(matrix.tiling.map(shares_in)))
    # Under separation, curvature <= score * the most that one standard error moves the log odds of any row.
    least = max(_FLATTEST, score_length * np.sqrt(2 / (at_start.min() * weights[problem.used_rows].min())))
    if weights @ shares < least * problem.total_weight:
        return False
    left = whitening.left[:, whitening.left.any(axis=0)]
    kept = left.T @ gram_bound(problem, weights * shares, above=False) @ left
    return bool(np.isfinite(solve_positive(kept - least * np.eye(len(kept)), np.ones(len(kept)))).all())


def _probe(problem: Problem, whitening: Whitening, params: np.ndarray, least: float, most_steps: int) -> bool:
    """Conjugate gradients cannot reduce a random right side to nearly nothing without finding each small eigenvalue."""
    residual = direction = whitening.reachable(np.random.default_rng(0).normal(size=len(params)))
    diagonal, beside, carried = [], [], 0.0
    for _ in range(most_steps):
        times = problem.total(exact.information_times, params, whitening.colour(direction))
        times = whitening.whiten(times) / problem.total_weight
        squared = residual @ residual
        length = squared / (direction @ times)
        diagonal.append(1 / length + carried)
        if not length > 0 or linalg.eigvalsh_tridiagonal(diagonal, beside)[0] < least:
            return False
        residual = residual - length * times
        if residual @ residual < _PROBE_RESIDUAL**2:
            return True
        ratio = residual @ residual / squared
        direction, carried = residual + ratio * direction, ratio / length
        beside.append(np.sqrt(ratio) / length)
    return False
