"""The printed summary of a fit."""

from typing import TYPE_CHECKING

import numpy as np

from jaxglm.design.limits import MAX_PARAMETERS
from jaxglm.errors import listing
from jaxglm.model.model import Model

if TYPE_CHECKING:
    from jaxglm.model.result import Fit


class Summary(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def summarise(fit: "Fit", model: Model) -> Summary:
    facts = describe(model)
    lines = [str(fit.family), *(f"{f'{name}:' * bool(name):<14}{fact}" for name, fact in facts.items() if fact)]
    n_intercepts = int(np.count_nonzero(model.reported < model.layout.n_intercepts))
    criteria = "" if np.isnan(fit.aic) else f"   AIC: {fit.aic:.2f}   BIC: {fit.bic:.2f}"
    lines += [
        "",
        *_coefficients(fit, n_intercepts if fit.family.ordinal else 0),
        f"Null deviance:     {fit.null_deviance:.2f} on {fit.nobs - n_intercepts:,.10g} degrees of freedom",
        f"Residual deviance: {fit.deviance:.2f} on {fit.df_resid:,.10g} degrees of freedom",
        f"Log-likelihood: {fit.loglik:.2f}{criteria}",
    ]
    if fit.family.has_dispersion:
        lines.append(f"Residual variance: {fit.dispersion:.6g}")
    if fit.aliased:
        lines.append(f"Aliased with earlier columns, so not estimated: {listing(fit.aliased)}.")
    if fit._estimate.limit is not None:
        lines.append("SEPARATION: some coefficients have no finite estimate. The other figures are limits.")
    if fit.status == "crossing":
        lines.append(f"CROSSING: in {fit._n_crossing:,} rows some level has a negative probability.")
    return Summary("\n".join(lines))


def describe(model: Model) -> dict[str, str | None]:
    design, response, options = model.design, model.response, model.options
    equation, direction = options.family.equation(response.name, response.model_levels)
    if model.layout.per_split and options.nonparallel:
        equation += "_j"
    if model.layout.scaled:
        equation = "{} = ({}) / exp(s'g)".format(*equation.rsplit(" = ", 1))
    joint = " < " if options.family.ordinal else ", "
    levels, n_dropped = [str(level) for level in response.levels], np.count_nonzero(design.selection.dropped)
    dropped = f"; {n_dropped:,} {'row' if n_dropped == 1 else 'rows'} dropped for missing values"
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
    selection = model.design.selection
    frequencies = f" (the sum of {len(model.problem.used_rows):,} frequency weights)"
    return frequencies * (selection.weights is not None) + ", with sampling weights" * (selection.sampling is not None)


def _errors(model: Model) -> str:
    if model.problem.shrinkage is not None:
        return "none, as shrunken estimates have no valid tests"
    if len(model.problem.free) > MAX_PARAMETERS:
        return "not computed for so many parameters; se and tidy() compute them"
    if model.options.cov == "cluster":
        return f"clustered sandwich, {model.problem.n_clusters:,} clusters"
    return "sandwich (HC0)" if model.options.cov == "sandwich" else f"{model.options.cov} information"


def _coefficients(fit: "Fit", n_thresholds: int) -> list[str]:
    """The slopes, then any thresholds, in shared columns."""
    model, headings = fit._model, ["Estimate"]
    rows = [[str(name), _number(estimate)] for name, estimate in fit.coef.items()]
    if model.problem.shrinkage is None and len(model.problem.free) <= MAX_PARAMETERS:
        headings += ["Std. error", "t" if fit.family.has_dispersion else "z", "p"]
        for row, (se, z, p) in zip(rows, fit.tidy().to_numpy()[:, 1:4], strict=True):
            row += [_number(se, ""), "" if np.isnan(z) else f"{z:.2f}", _p_value(p)]
    sections = [
        [[title, *headings], *part]
        for title, part in (("Coefficients", rows[n_thresholds:]), ("Thresholds", rows[:n_thresholds]))
        if part
    ]
    widths = [max(len(row[j]) for section in sections for row in section) for j in range(len(rows[0]))]

    def line(row: list[str]) -> str:
        cells = [cell.rjust(width + 2) for cell, width in zip(row[1:], widths[1:], strict=True)]
        return "".join([row[0].ljust(widths[0]), *cells]).rstrip()

    return [text for section in sections for text in (*map(line, section), "")]


def _number(value: float, absent: str = "NaN") -> str:
    if np.isnan(value):
        return absent
    return f"{value:.4f}" if 5e-3 <= abs(value) < 1e6 or value == 0 else f"{value:.3e}"


def _p_value(p: float) -> str:
    if np.isnan(p):
        return ""
    return f"{p:.4f}" if p >= 1e-4 else f"{p:.1e}" if p >= 1e-16 else "<1e-16"
