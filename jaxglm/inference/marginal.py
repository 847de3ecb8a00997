"""`marginal_effects`: how the fitted values change, on average, with each variable."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.threads import serial_blas
from jaxglm.errors import DataError, listing, warn
from jaxglm.formula.counterfactual import Counterfactuals, is_zero_one
from jaxglm.inference.averages import (
    Average,
    MatrixChange,
    average_after,
    average_slope,
    counterfactuals,
    zero_one_columns,
)
from jaxglm.inference.delta import check_delta, standard_errors
from jaxglm.inference.validity import require_probabilities
from jaxglm.results.fit import Fit
from jaxglm.results.wald import wald_table


class Effect(NamedTuple):
    label: str
    kind: Literal["slope", "difference"]
    average: Average


@serial_blas
@np.errstate(invalid="ignore")
def marginal_effects(fit: Fit, variables: str | Sequence[str] | None = None, level: float = 0.95) -> pd.DataFrame:
    """Estimate the average effect of each variable on each level's probability, or on the mean, as R's `avg_slopes`.

    A number's effect is its slope, through every term that holds it. If it has only the values 0 and 1, its effect
    is the difference between them. A factor's, named like `group[T.b]`, is the difference from the formula's
    reference level. The averages are over the fitted rows, with their weights. Under separation each effect is its
    limit.

    Args:
        fit: A fitted model that has its rows.
        variables: The name of a variable, or several; by default all of the model's.
        level: The confidence level.

    Returns:
        A row for each (variable, level). The columns are those of `Fit.tidy`, by the delta method, and then
        `effect`, which is `"slope"` or `"difference"`.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.marginal_effects(fit, "life").estimate["life"].round(3).to_dict()
        {'Well': -0.057, 'Mild': -0.007, 'Moderate': 0.016, 'Impaired': 0.048}
    """
    check_delta(fit, "marginal_effects")
    require_probabilities(fit, "marginal_effects")
    fitted, model, worlds = fit.inner, fit.inner.model, counterfactuals(fit.inner.problem)
    names = worlds.variables if variables is None else [variables] if isinstance(variables, str) else list(variables)
    worlds.check_variables(names)
    names = list(dict.fromkeys(names))
    found = list(_of_matrix(fitted, names) if model.design.input_names is None else _of_table(fitted, worlds, names))
    if not found:
        raise DataError("marginal_effects needs a variable that varies, and there is none.")
    labels, kinds, averages = zip(*found, strict=True)
    if unknown := [effect.label for effect in found if np.isnan(effect.average.values).any()]:
        cause = "aliased coefficients" if fitted.estimate.cone is None else "aliased or separated coefficients"
        warn(f"The effect of {listing(unknown)} is NaN, as it depends on {cause}.")

    order = np.argsort(model.response.model_order) if fit.levels else slice(None)
    values, gradients = (np.concatenate([part[order] for part in parts]) for parts in zip(*averages, strict=True))
    errors = np.where(np.isfinite(values), standard_errors(fitted, gradients, fitted.params_cov), np.nan)
    levels = fit.levels or [model.response.name]
    index = pd.MultiIndex.from_product([labels, levels], names=["variable", "level"])
    table = wald_table(values, errors, fit.df_test, index, level, exponentiate=False)
    return table.assign(effect=np.repeat(kinds, len(levels)))


def _of_table(fitted: FittedModel, worlds: Counterfactuals, names: Iterable[str]) -> Iterator[Effect]:
    """Each variable is followed through the terms of the formula."""
    for name in names:
        column = worlds.column(name)
        is_factor = worlds.is_factor(column)
        if not (is_factor or is_zero_one(column)):
            yield Effect(name, "slope", average_slope(fitted, worlds.derivative(name)))
            continue
        labels, values = zip(*worlds.levels(column), strict=True)
        reference, *others = (average_after(fitted, change) for change in worlds.setting(name, values))
        for label, other in zip(labels[1:], others, strict=True):
            yield _difference(f"{name}[T.{label}]" if is_factor else name, reference, other)


def _of_matrix(fitted: FittedModel, names: Iterable[str]) -> Iterator[Effect]:
    """Each variable is a column of a given matrix, which stays on its device."""
    zero_one = zero_one_columns(fitted.problem)
    terms = np.array([regressor.term for regressor in fitted.model.design.regressors])
    for name in names:
        places = np.flatnonzero(terms == name)
        if zero_one[places[0]]:
            yield _difference(name, *(average_after(fitted, MatrixChange(places, value, -1.0)) for value in (0.0, 1.0)))
        else:
            yield Effect(name, "slope", average_slope(fitted, MatrixChange(places, 1.0, 0.0)))


def _difference(label: str, reference: Average, other: Average) -> Effect:
    return Effect(label, "difference", Average(other.values - reference.values, other.gradients - reference.gradients))
