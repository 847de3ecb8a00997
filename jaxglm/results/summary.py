"""The printed summary of a fit."""

import re

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.core.families import Gaussian, Matched
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.model import Model
from jaxglm.errors import listing
from jaxglm.formula.limits import MAX_PARAMETERS
from jaxglm.results import html
from jaxglm.results.wald import wald_table

_FAR_ABOVE_ONE = 1.5


class Summary(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return html.panel("", html.preformatted(self))


def summarise(fitted: FittedModel) -> Summary:
    facts = [f"{f'{name}:' * bool(name):<14}{fact}" for name, fact in describe(fitted.model).items() if fact]
    sections = _sections(fitted)
    widths = [max(len(row[j]) for section in sections for row in section) for j in range(len(sections[0][0]))]

    def line(row: list[str]) -> str:
        cells = [cell.rjust(width + 2) for cell, width in zip(row[1:], widths[1:], strict=True)]
        return "".join([row[0].ljust(widths[0]), *cells]).rstrip()

    table = [text for section in sections for text in (*map(line, section), "")]
    return Summary("\n".join([str(fitted.model.form.family), *facts, "", *table, *_footer(fitted)]))


def summary_html(fitted: FittedModel) -> str:
    tables = [pd.DataFrame(rows, columns=pd.Index(head)).set_index(head[0]) for head, *rows in _sections(fitted)]
    return html.panel(
        str(fitted.model.form.family),
        html.facts(describe(fitted.model)),
        *map(html.table, tables),
        html.lines(_footer(fitted)),
    )


def _footer(fitted: FittedModel) -> list[str]:
    model, statistics = fitted.model, fitted.statistics

    def degrees(n_params: int) -> str:
        return "" if model.spec.shrinkage is not None else f" on {model.nobs - n_params:,.10g} degrees of freedom"

    aic, bic = fitted.criterion(2), fitted.criterion(np.log(model.nobs))
    criteria = "" if np.isnan(aic) else f"   AIC: {aic:.2f}   BIC: {bic:.2f}"
    lines = [
        f"Null deviance:     {statistics.null_deviance:.2f}{degrees(_n_intercepts(model))}",
        f"Residual deviance: {0 - 2 * fitted.estimate.loglik:.2f}{degrees(model.n_params)}",
        f"Log-likelihood: {statistics.loglik:.2f}{criteria}",
    ]
    if np.isnan(statistics.loglik):
        lines.pop()
    if model.is_survey:  # they would depend on the scale of the weights
        lines = []
    if model.form.family.has_dispersion:
        name = "Residual variance" if isinstance(model.form.family, Gaussian) else "Pearson's dispersion"
        lines.append(f"{name}: {statistics.dispersion:.6g}")
    lines += _dispersion(model, statistics.pearson)
    if _shows_errors(model) and fitted.degeneracy:
        lines.append(fitted.degeneracy)
    if model.aliased:
        lines.append(f"Aliased with earlier columns, so not estimated: {listing(model.aliased)}.")
    if fitted.estimate.cone is not None:
        lines.append("SEPARATION: some coefficients have no finite estimate. The other figures are limits.")
    if fitted.vanished.any():
        names = listing(np.array(model.names)[fitted.vanished].tolist())
        lines.append(f"The data have no need of {names}, so the fit is that of the family without it.")
    if statistics.on_boundary:
        lines.append("BOUNDARY: the mean of some rows is at the end of its range, so there are no standard errors.")
    if statistics.n_crossing:
        lines.append(f"CROSSING: in {statistics.n_crossing:,} rows some level has a negative probability.")
    return lines


def _dispersion(model: Model, pearson: float | None) -> list[str]:
    df = model.df_dispersion
    if pearson is None or df <= 0:
        return []
    ratio = max(pearson, 0) / df
    lines = [f"Pearson's dispersion: {ratio:.2f} on {df:,.10g} degrees of freedom"]
    if ratio > _FAR_ABOVE_ONE and special.chdtrc(df, pearson) < 0.01 and not model.options.is_robust:
        lines.append(
            "OVERDISPERSION: the rows vary far more than the model allows, so its errors and p-values are too small. "
            "Use cov='sandwich'."
        )
    return lines


def _shows_errors(model: Model) -> bool:
    return model.spec.shrinkage is None and len(model.spec.free) <= MAX_PARAMETERS


def _n_intercepts(model: Model) -> int:
    return int(np.count_nonzero(model.reported < model.form.n_intercepts))


def describe(model: Model) -> dict[str, str | None]:
    design, response, options = model.design, model.response, model.options
    equation, direction = options.family.equation(response.name, response.model_levels)
    if not design.intercept:
        equation = re.sub(r"Intercept(_j)? \+ (?=x'b)", "", equation)
    if model.form.per_split and options.nonparallel:
        equation += "_j"
    if model.form.scaled:
        equation = "{} = ({}) / exp(s'g)".format(*equation.rsplit(" = ", 1))
    joint = " < " if options.family.ordinal else ", "
    levels, n_dropped = [str(level) for level in response.levels], model.totals.n_dropped
    unit = "row" if n_dropped == 1 else "rows"
    dropped = "" if n_dropped is None else f"; {n_dropped:,} {unit} dropped for missing values"
    return {
        "Formula": design.formula,
        **{part.capitalize(): formula for part, formula in options.request.formulas.items()},
        "Model": equation,
        "": direction,
        "Levels": joint.join(levels if len(levels) <= 12 else [*levels[:5], "...", *levels[-5:]]),
        "Thresholds": None if options.thresholds == "flexible" else options.thresholds,
        "Offset": design.offset_label and f"{'the log of ' * design.has_exposure}{design.offset_label}, added to x'b",
        "Penalty": options.penalty and str(options.penalty),
        "Observations": f"{model.nobs:,.10g}{_weighting(model)}{dropped}",
        "Errors": _errors(model),
    }


def _weighting(model: Model) -> str:
    n_rows = model.totals.n_weighted_rows
    frequencies = "" if n_rows is None else f" (the sum of {n_rows:,} frequency weights)"
    return frequencies + f", with {'sampling' if model.is_survey else 'precision'} weights" * model.totals.has_sampling


def _errors(model: Model) -> str:
    if model.spec.shrinkage is not None:
        return "none, as shrunken estimates have no valid tests"
    if len(model.spec.free) > MAX_PARAMETERS:
        return "not computed for so many parameters; se and tidy() compute them"
    if model.options.cov == "cluster":
        n_clusters = model.totals.n_clusters
        return "clustered sandwich" + ("" if n_clusters is None else f", {n_clusters:,} clusters")
    if model.options.cov == "sandwich" and isinstance(model.form.family, Matched):
        return "sandwich (HC0), with each matched set as one unit"
    if model.options.cov == "sandwich":
        return "sandwich (HC0)" + ", with each row of counts as one unit" * (model.totals.n_count_rows is not None)
    return f"{model.options.cov} information"


def _sections(fitted: FittedModel) -> list[list[list[str]]]:
    """The slopes, then any thresholds, each as a row of headings and rows of cells."""
    model, headings = fitted.model, ["Estimate"]
    n_thresholds = _n_intercepts(model) * model.form.family.ordinal
    rows = [[name, _number(estimate)] for name, estimate in zip(model.names, fitted.coef, strict=True)]
    if _shows_errors(model):
        headings += ["Std. error", "z" if np.isinf(model.df_test) else "t", "p"]
        errors = np.sqrt(np.diag(fitted.cov).clip(0))
        tests = wald_table(fitted.coef, errors, model.df_test, pd.Index(model.names), 0.95, False)
        for row, (se, z, p) in zip(rows, tests.to_numpy()[:, 1:4], strict=True):
            row += [_number(se, ""), "" if np.isnan(z) else f"{z:.2f}", _p_value(p)]
    return [
        [[title, *headings], *part]
        for title, part in (("Coefficients", rows[n_thresholds:]), ("Thresholds", rows[:n_thresholds]))
        if part
    ]


def _number(value: float, absent: str = "NaN") -> str:
    if np.isnan(value):
        return absent
    return f"{value:.4f}" if 5e-3 <= abs(value) < 1e6 or value == 0 else f"{value:.3e}"


def _p_value(p: float) -> str:
    if np.isnan(p):
        return ""
    return f"{p:.4f}" if p >= 1e-4 else f"{p:.1e}" if p >= 1e-16 else "<1e-16"
