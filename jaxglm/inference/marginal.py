"""`marginal_effects`: how the fitted values change, on average, with each variable."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from jaxglm.design.counterfactual import Counterfactuals, is_zero_one
from jaxglm.errors import DataError, listing, warn
from jaxglm.inference.averages import Average, average_after, average_slope, counterfactuals
from jaxglm.inference.delta import check_delta, standard_errors
from jaxglm.model.result import Fit
from jaxglm.model.validity import require_probabilities
from jaxglm.model.wald import wald_table
from jaxglm.runtime.threads import serial_blas


@serial_blas
@np.errstate(invalid="ignore")
def marginal_effects(fit: Fit, variables: str | Sequence[str] | None = None, level: float = 0.95) -> pd.DataFrame:
    """The average effect of each variable on each level's probability, or on the mean. As R's `avg_slopes`.

    A number's effect is its slope, through every term that holds it. If it has only the values 0 and 1, its effect
    is the difference between them. A factor's, named like `group[T.b]`, is the difference from the formula's
    reference level. The averages are over the fitted rows, with their weights.

    The index is (variable, level). The columns are those of `tidy`, by the delta method, and then `effect`, which is
    `"slope"` or `"difference"`. Under separation each effect is its limit.

    >>> import jaxglm as jg
    >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
    >>> jg.marginal_effects(fit, "life").estimate["life"].round(3).to_dict()
    {'Well': -0.057, 'Mild': -0.007, 'Moderate': 0.016, 'Impaired': 0.048}
    """
    check_delta(fit, "marginal_effects")
    require_probabilities(fit, "marginal_effects")
    model, worlds = fit._model, counterfactuals(fit._model)
    names = worlds.variables if variables is None else [variables] if isinstance(variables, str) else list(variables)
    worlds.check_variables(names)
    found = [effect for name in dict.fromkeys(names) for effect in _effects(fit, worlds, name)]
    if not found:
        raise DataError("marginal_effects needs a variable that varies, and there is none.")
    labels, kinds, averages = zip(*found, strict=True)
    if unknown := [label for label, _, average in found if np.isnan(average.values).any()]:
        cause = "aliased coefficients" if fit._estimate.limit is None else "aliased or separated coefficients"
        warn(f"The effect of {listing(unknown)} is NaN, as it depends on {cause}.")

    order = np.argsort(model.response.model_order) if fit.levels else slice(None)
    values, gradients = (np.concatenate([part[order] for part in parts]) for parts in zip(*averages, strict=True))
    errors = standard_errors(fit, gradients, model.problem.untied(fit._internal_cov))
    levels = fit.levels or [model.response.name]
    index = pd.MultiIndex.from_product([labels, levels], names=["variable", "level"])
    table = wald_table(values, np.where(np.isfinite(values), errors, np.nan), fit._df, index, level, exponentiate=False)
    return table.assign(effect=np.repeat(kinds, len(levels)))


def _effects(fit: Fit, worlds: Counterfactuals, name: str) -> Iterator[tuple[str, str, Average]]:
    """Each with its label and its kind."""
    column = worlds.column(name)
    is_factor = worlds.is_factor(column)
    if not (is_factor or is_zero_one(column)):
        yield name, "slope", average_slope(fit, worlds.derivative(name))
        return
    labels, values = zip(*worlds.levels(column), strict=True)
    reference, *others = (average_after(fit, change) for change in worlds.setting(name, values))
    for label, other in zip(labels[1:], others, strict=True):
        difference = Average(other.values - reference.values, other.gradients - reference.gradients)
        yield f"{name}[T.{label}]" if is_factor else name, "difference", difference
