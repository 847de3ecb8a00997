"""`marginal_effects`: how the fitted values change, on average, with each variable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.counterfactual import Counterfactuals
from jaxglm.errors import DataError, nearest
from jaxglm.inference.delta import check_delta, linearised, row_blocks
from jaxglm.model.predicted import fitted_rows
from jaxglm.model.result import Fit
from jaxglm.model.validity import require_probabilities
from jaxglm.model.wald import wald_table
from jaxglm.runtime.threads import parallel_map, serial_blas


@serial_blas
def marginal_effects(fit: Fit, variables: str | Sequence[str] | None = None, level: float = 0.95) -> pd.DataFrame:
    """The average effect of each variable on each level's probability, or on the mean. As R's `avg_slopes`.

    A number's effect is its slope, through every term that holds it. A factor's, named like `group[T.b]`, is the
    difference from setting it to its first level. The averages are over the fitted rows, with their weights. The
    columns are those of `tidy`, by the delta method, and the index is (variable, level).

    >>> import jaxglm as jg
    >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
    >>> jg.marginal_effects(fit, "life").estimate["life"].round(3).to_dict()
    {'Well': -0.057, 'Mild': -0.007, 'Moderate': 0.016, 'Impaired': 0.048}
    """
    check_delta(fit, "marginal_effects")
    require_probabilities(fit, "marginal_effects")
    model, (X, offset) = fit._model, fitted_rows(fit._model)
    worlds = Counterfactuals(model.design, model.problem.used_rows, X)
    names = worlds.variables if variables is None else [variables] if isinstance(variables, str) else list(variables)
    for name in set(names) - set(worlds.variables):
        raise DataError(f"{name!r} is not a variable of the model. {nearest(name, worlds.variables)}")
    if not names:
        raise DataError("marginal_effects needs a variable, and there is none.")
    share = model.problem.weights_at(model.problem.used_rows) / model.problem.total_weight

    def average(X: np.ndarray, weights: np.ndarray) -> Any:
        """For each level, the weighted sum of its fitted values, and then the gradient of that."""
        total = sum(
            _summed(fit, X[rows], None if offset is None else offset[rows], weights[rows])
            for rows in row_blocks(fit, len(X))
        )
        return total * (np.nan if model.basis.breaks_relations(X).any() else np.ones(1))

    def effects(name: str) -> dict[str, np.ndarray]:
        if worlds.is_factor(name):
            (_, first), *others = ((label, average(X, share)) for label, X in worlds.at_each_level(name))
            return {f"{name}[T.{label}]": other - first for label, other in others}
        below, above, width = worlds.around(name)
        return {name: average(above, share / width) - average(below, share / width)}

    found = {label: values for some in parallel_map(effects, names) for label, values in some.items()}
    order = np.argsort(model.response.model_order) if fit.levels else slice(None)
    values = np.concatenate([values[order] for values in found.values()])
    errors = np.sqrt(
        np.einsum("kp,kp->k", values[:, 1:] @ model.problem.untied(fit._internal_cov), values[:, 1:]).clip(0)
    )
    index = pd.MultiIndex.from_product([list(found), fit.levels or [model.response.name]], names=["variable", "level"])
    return wald_table(values[:, 0], errors, fit._df, index, level, exponentiate=False)


def _summed(fit: Fit, X: np.ndarray, offset: np.ndarray | None, weights: np.ndarray) -> np.ndarray:
    layout, at = fit._model.layout, linearised(fit, X, offset)
    gradients = [layout.carry_sum(slopes * weights, at.X) for slopes in at.slopes]
    return np.column_stack([at.fitted @ weights, gradients])
