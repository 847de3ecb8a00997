"""The printed summary of a fit."""

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.design.limits import MAX_PARAMETERS
from jaxglm.errors import listing
from jaxglm.model import html
from jaxglm.model.model import Model

if TYPE_CHECKING:
    from jaxglm.model.result import Fit

_FAR_ABOVE_ONE = 1.5


class Summary(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return html.panel("", html.preformatted(self))


def summarise(fit: "Fit") -> Summary:
    facts = [f"{f'{name}:' * bool(name):<14}{fact}" for name, fact in describe(fit._model).items() if fact]
    sections = _sections(fit)
    widths = [max(len(row[j]) for section in sections for row in section) for j in range(len(sections[0][0]))]

    def line(row: list[str]) -> str:
        cells = [cell.rjust(width + 2) for cell, width in zip(row[1:], widths[1:], strict=True)]
        return "".join([row[0].ljust(widths[0]), *cells]).rstrip()

    table = [text for section in sections for text in (*map(line, section), "")]
    return Summary("\n".join([str(fit.family), *facts, "", *table, *_footer(fit)]))


def summary_html(fit: "Fit") -> str:
    tables = [pd.DataFrame(rows, columns=pd.Index(head)).set_index(head[0]) for head, *rows in _sections(fit)]
    return html.panel(
        str(fit.family), html.facts(describe(fit._model)), *map(html.table, tables), html.lines(_footer(fit))
    )


def _footer(fit: "Fit") -> list[str]:
    def degrees(n_params: int) -> str:
        return "" if fit._model.problem.shrinkage is not None else f" on {fit.nobs - n_params:,.10g} degrees of freedom"

    criteria = "" if np.isnan(fit.aic) else f"   AIC: {fit.aic:.2f}   BIC: {fit.bic:.2f}"
    lines = [
        f"Null deviance:     {fit.null_deviance:.2f}{degrees(_n_intercepts(fit))}",
        f"Residual deviance: {fit.deviance:.2f}{degrees(fit.n_params)}",
        f"Log-likelihood: {fit.loglik:.2f}{criteria}",
    ]
    if fit._model.totals.has_sampling:  # they would depend on the scale of the weights
        lines = []
    if fit.family.has_dispersion:
        lines.append(f"Residual variance: {fit.dispersion:.6g}")
    lines += _dispersion(fit)
    if _shows_errors(fit._model) and fit._degeneracy:
        lines.append(fit._degeneracy)
    if fit.aliased:
        lines.append(f"Aliased with earlier columns, so not estimated: {listing(fit.aliased)}.")
    if fit._estimate.limit is not None:
        lines.append("SEPARATION: some coefficients have no finite estimate. The other figures are limits.")
    if fit.status == "crossing":
        lines.append(f"CROSSING: in {fit._n_crossing:,} rows some level has a negative probability.")
    return lines


def _dispersion(fit: "Fit") -> list[str]:
    n_rows = fit._model.totals.n_count_rows
    df = (fit.nobs if n_rows is None else n_rows * (len(fit.levels) - 1)) - fit.n_params
    if fit._pearson is None or df <= 0:
        return []
    ratio = max(fit._pearson, 0) / df
    lines = [f"Pearson's dispersion: {ratio:.2f} on {df:,.10g} degrees of freedom"]
    if ratio > _FAR_ABOVE_ONE and special.chdtrc(df, fit._pearson) < 0.01 and not fit._model.options.is_robust:
        lines.append(
            "OVERDISPERSION: the rows vary far more than the model allows, so its errors and p-values are too small. "
            "Use cov='sandwich'."
        )
    return lines


def _shows_errors(model: Model) -> bool:
    return model.problem.shrinkage is None and len(model.problem.free) <= MAX_PARAMETERS


def _n_intercepts(fit: "Fit") -> int:
    return int(np.count_nonzero(fit._model.reported < fit._model.layout.n_intercepts))


def describe(model: Model) -> dict[str, str | None]:
    design, response, options = model.design, model.response, model.options
    equation, direction = options.family.equation(response.name, response.model_levels)
    if not design.intercept:
        equation = re.sub(r"Intercept(_j)? \+ (?=x'b)", "", equation)
    if model.layout.per_split and options.nonparallel:
        equation += "_j"
    if model.layout.scaled:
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
        "Offset": design.offset and f"{design.offset.name}, added to x'b",
        "Penalty": options.penalty and str(options.penalty),
        "Observations": f"{model.nobs:,.10g}{_weighting(model)}{dropped}",
        "Errors": _errors(model),
    }


def _weighting(model: Model) -> str:
    n_rows = model.totals.n_weighted_rows
    frequencies = "" if n_rows is None else f" (the sum of {n_rows:,} frequency weights)"
    return frequencies + ", with sampling weights" * model.totals.has_sampling


def _errors(model: Model) -> str:
    if model.problem.shrinkage is not None:
        return "none, as shrunken estimates have no valid tests"
    if len(model.problem.free) > MAX_PARAMETERS:
        return "not computed for so many parameters; se and tidy() compute them"
    if model.options.cov == "cluster":
        n_clusters = model.totals.n_clusters
        return "clustered sandwich" + ("" if n_clusters is None else f", {n_clusters:,} clusters")
    if model.options.cov == "sandwich":
        return "sandwich (HC0)" + ", with each row of counts as one unit" * (model.totals.n_count_rows is not None)
    return f"{model.options.cov} information"


def _sections(fit: "Fit") -> list[list[list[str]]]:
    """The slopes, then any thresholds, each as a row of headings and rows of cells."""
    model, headings, n_thresholds = fit._model, ["Estimate"], _n_intercepts(fit) * fit.family.ordinal
    rows = [[str(name), _number(estimate)] for name, estimate in fit.coef.items()]
    if _shows_errors(model):
        headings += ["Std. error", "z" if np.isinf(fit.df_test) else "t", "p"]
        for row, (se, z, p) in zip(rows, fit.tidy().to_numpy()[:, 1:4], strict=True):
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
