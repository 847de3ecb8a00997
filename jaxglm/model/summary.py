"""The printed summary of a fit."""

from typing import TYPE_CHECKING

import numpy as np

from jaxglm.errors import listing
from jaxglm.model.model import Model

if TYPE_CHECKING:
    from jaxglm.model.result import Fit

_HEADINGS = ["Estimate", "Std. error", "z", "p"]


class Summary(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def summarise(fit: "Fit", model: Model) -> Summary:
    design, response = model.design, model.response
    equation, direction = fit.family.equation(response.name, response.model_levels)
    joint = " < " if fit.family.ordinal else ", "
    levels = [str(level) for level in response.levels]
    dropped = f"; {fit.n_dropped:,} {'row' if fit.n_dropped == 1 else 'rows'} dropped for missing values"
    facts = {
        "Formula": design.formula,
        "Model": equation,
        "": direction,
        "Levels": joint.join(levels if len(levels) <= 12 else [*levels[:5], "...", *levels[-5:]]),
        "Offset": design.offset and f"{design.offset.name}, added to x'b",
        "Observations": f"{fit.nobs:,.10g}{_weighting(model)}{dropped}",
    }
    lines = [str(fit.family), *(f"{f'{name}:' * bool(name):<14}{fact}" for name, fact in facts.items() if fact)]
    null_df = fit.nobs - model.layout.n_intercepts * design.intercept
    lines += [
        "",
        *_coefficients(fit, model.layout.n_intercepts if fit.family.ordinal else 0),
        f"Null deviance:     {fit.null_deviance:.2f} on {null_df:,.10g} degrees of freedom",
        f"Residual deviance: {fit.deviance:.2f} on {fit.df_resid:,.10g} degrees of freedom",
        f"Log-likelihood: {fit.loglik:.2f}   AIC: {fit.aic:.2f}   BIC: {fit.bic:.2f}",
    ]
    if fit.aliased:
        lines.append(f"Aliased with earlier columns, so not estimated: {listing(fit.aliased)}.")
    if fit.status == "separation":
        lines.append("SEPARATION: some coefficients have no finite estimate. The other figures are limits.")
    return Summary("\n".join(lines))


def _weighting(model: Model) -> str:
    if model.design.selection.weights is None:
        return ""
    return f" (the sum of {len(model.problem.used_rows):,} frequency weights)"


def _coefficients(fit: "Fit", n_thresholds: int) -> list[str]:
    """The slopes, then any thresholds, in shared columns."""
    table = fit.tidy()
    rows = [
        [str(name), _number(estimate), _number(se, ""), "" if np.isnan(z) else f"{z:.2f}", _p_value(p)]
        for name, (estimate, se, z, p) in zip(table.index, table.to_numpy()[:, :4], strict=True)
    ]
    sections = [
        [[title, *_HEADINGS], *part]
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
