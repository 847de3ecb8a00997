"""Whether a maximum is finite, where the Hessian is too large to form.

Along a direction of separation the curvature falls with the score. So the maximum is finite if the least curvature,
as a share of the start's, is well above the score.
"""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from scipy import linalg

from jaxglm.core import derivatives as exact
from jaxglm.core.backend import Array
from jaxglm.core.form import ModelForm
from jaxglm.core.information import solve_positive
from jaxglm.core.objective import Objective
from jaxglm.core.rows import Rows
from jaxglm.core.solution import Solution
from jaxglm.engine.data import TiledData
from jaxglm.engine.whitening import Whitening, gram_bound

# A direction with less than this share of the start's information suggests that there is no unique maximum.
_FLATTEST = 1e-4
# Also about the chance that the probe misses a flat direction.
_PROBE_RESIDUAL = 1e-6
_MOST_PROBE_STEPS = 400
_PROBE_STRIDE = 3


def is_finite(objective: Objective[TiledData], whitening: Whitening, found: Solution, score_length: float) -> bool:
    """`score_length` is that of the score at `found`, in the start's standard errors."""
    least = min(max(_FLATTEST, 10 * float(found.decrement)), 1e-2)
    return (
        _is_proved(objective, whitening, found.params, score_length)
        # The curvature of some of the rows is a lower bound, and usually enough.
        or _probe(
            replace(objective, data=objective.data.strided(_PROBE_STRIDE)),
            whitening,
            found.params,
            least,
            _MOST_PROBE_STEPS // 5,
        )
        or _probe(objective, whitening, found.params, least, _MOST_PROBE_STEPS)
    )


def _is_proved(objective: Objective[TiledData], whitening: Whitening, params: Array, score_length: float) -> bool:
    """By one Gram matrix, which is enough unless most rows nearly rule out some level.

    Under a canonical link a row's information is a variance over its levels. If each level keeps a share of its
    probability at the start, the row keeps that share of its information, in every direction.
    """
    form, data, total = objective.form, objective.data, objective.total_weight
    if form.family.numeric or not form.canonical or data.rows.offset is not None:
        return False
    shares, weights = data.per_row(_least_share, (form,), params, objective.start()), data.weights
    # With an intercept, the start gives each level its share of the weight. Without, they are all as likely.
    rarest = min(objective.summary.counts.min() / total, 1 / form.n_levels)
    # Under separation, curvature <= score * the most that one standard error moves the log odds of any row.
    least = max(_FLATTEST, score_length * np.sqrt(2 / (rarest * weights[data.used_rows].min())))
    if weights @ shares < least * total:
        return False
    left = whitening.left[:, whitening.left.any(axis=0)]
    kept = left.T @ gram_bound(data.with_rows(weights=weights * shares), above=False) @ left / total
    return bool(np.isfinite(solve_positive(kept - least * np.eye(len(kept)), np.ones(len(kept)))).all())


def _least_share(form: ModelForm, params: Array, start: Array, rows: Rows) -> Array:
    """The least share of its probability at the start that any level keeps in each row."""
    at_start = form.probs(start[: form.n_intercepts, None])
    return jnp.nan_to_num((form.probs(form.linear_predictor(params.astype(rows.X.dtype), rows)) / at_start).min(axis=0))


def _probe(objective: Objective[TiledData], whitening: Whitening, params: Array, least: float, most_steps: int) -> bool:
    """Conjugate gradients cannot reduce a random right side to nearly nothing without finding each small eigenvalue."""
    residual = direction = whitening.reachable(np.random.default_rng(0).normal(size=len(params)))
    diagonal, beside, carried = [], [], 0.0
    for _ in range(most_steps):
        times = objective.total(exact.information_times, params, whitening.unwhiten(direction))
        times = whitening.whiten(times) / (objective.total_weight * objective.data.stride)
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
