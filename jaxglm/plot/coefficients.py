"""Coefficients and their uncertainty."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from matplotlib.typing import ColorType

import jaxglm as jg
from jaxglm.errors import nearest
from jaxglm.plot import style


def forest(
    fit: jg.Fit,
    names: Sequence[str] | None = None,
    *,
    exponentiate: bool = False,
    limits: pd.DataFrame | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw coefficients with their confidence intervals. One that is infinite has an arrow at the edge.

    Args:
        fit: A fitted model.
        names: The coefficients to draw; by default the slopes.
        exponentiate: Whether to draw odds or rate ratios, on a log axis.
        limits: A table from `confint` or a bootstrap, to draw in place of Wald intervals.
        level: The confidence level of the Wald intervals.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.plot.forest(fit, exponentiate=True).get_xlabel()
        'Odds ratio'
    """
    table = fit.tidy(level)
    if limits is not None:
        table[["conf_low", "conf_high"]] = limits[["conf_low", "conf_high"]]
    table = table.loc[_known(fit.slopes.index if names is None else names, table.index)]
    estimate, low, high = (table[name].to_numpy() for name in ("estimate", "conf_low", "conf_high"))
    edges, shown, rows = _edges(table), np.exp if exponentiate else np.asarray, np.arange(len(table))

    ax = style.axes(ax, 1.2 + 0.3 * len(table))
    ax.axvline(shown(0.0).item(), color=style.GUIDE, linewidth=0.8)
    ax.hlines(rows, shown(low.clip(*edges)), shown(high.clip(*edges)), style.INK)
    for marker, chosen in _markers(estimate):
        ax.plot(shown(estimate[chosen].clip(*edges)), rows[chosen], marker, color=style.INK, clip_on=False)
    if exponentiate:
        ax.set_xscale("log")
        ax.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5) if np.ptp(edges) < 7 else (1,)),
            major_formatter=StrMethodFormatter("{x:g}"),
            minor_formatter=NullFormatter(),
        )
    is_odds = fit.levels and getattr(fit.family, "link", "logit") == "logit"
    ratio = "Odds ratio" if is_odds else "Rate ratio" if fit.family.counts_events else "exp(coefficient)"
    ratio = "Risk ratio" if fit.levels and fit.family.has_log_link else ratio
    ax.set_yticks(rows, map(style.text, table.index))
    ax.set(xlabel=ratio if exponentiate else "Coefficient", xlim=shown(edges), ylim=(len(table) - 0.5, -0.5))
    return ax


def split_slopes(
    fit: jg.Fit, names: Sequence[str] | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw an ordinal model's slopes, beside those of a refit with a slope at each split.

    One that is infinite has an arrow at the edge, and one whose sign separation leaves open has one at both.

    Args:
        fit: An ordinal model with flexible thresholds that has its rows.
        names: The columns to draw; by default all that have a common slope.
        level: The confidence level.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
        >>> [text.get_text() for text in jg.plot.split_slopes(fit).get_legend().get_texts()][:2]
        ['Common', 'Socialist|Liberal']
    """
    free = jg.relax(fit).tidy(level)
    splits = fit.thresholds.index if fit.thresholds.index[0] in free.index else None
    if splits is None:
        raise jg.DataError("split_slopes needs flexible thresholds.")
    slopes = map(str, fit.slopes.index)
    common = [name for name in slopes if f"{splits[0]}: {name}" in free.index and f"trend: {name}" not in fit.coef]
    table = fit.tidy(level).loc[_known(common if names is None else names, pd.Index(common))]
    ax, rows = style.axes(ax, 1.4 + 0.22 * len(table) * (len(splits) + 1)), np.arange(len(table))
    entries: style.Entries = {
        "Common": ax.barh(rows, table.conf_high - table.conf_low, 0.86, table.conf_low, color="0.88"),
    }
    ax.vlines(table.estimate, rows - 0.43, rows + 0.43, style.GUIDE)
    owns = [free.loc[[f"{split}: {name}" for name in table.index]] for split in splits]
    edges, estimable = _edges(pd.concat([table, *owns])), ~table.index.isin(fit.aliased)

    def draw_arrows(estimate: np.ndarray, heights: np.ndarray, colour: ColorType, size: float | None = None) -> None:
        for edge, (marker, chosen) in zip(edges, _markers(estimate)[1:], strict=True):
            if (chosen := chosen | (np.isnan(estimate) & estimable)).any():
                ax.plot(
                    np.full(chosen.sum(), edge), heights[chosen], marker, clip_on=False, color=colour, markersize=size
                )

    draw_arrows(table.estimate.to_numpy(), rows, "0.8", size=16)
    for place, (split, own, colour) in enumerate(zip(splits, owns, style.colours(len(splits), True), strict=True)):
        heights = rows + 0.8 * ((place + 0.5) / len(splits) - 0.5)
        ax.hlines(heights, own.conf_low, own.conf_high, color=colour)
        (entries[split],) = ax.plot(own.estimate, heights, "o", color=colour)
        draw_arrows(own.estimate.to_numpy(), heights, colour)
    ax.axvline(0, color=style.GUIDE, linewidth=0.8, linestyle="dotted")
    ax.set_yticks(rows, map(style.text, table.index))
    ax.set(xlabel="Slope", xlim=edges, ylim=(len(table) - 0.5, -0.5))
    style.legend(ax, entries)
    return ax


def bootstrap(
    replicates: jg.Bootstrap, name: str | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw the histogram of a bootstrap's replicates of one quantity, with its estimate and percentile limits.

    Args:
        replicates: The result of `jaxglm.bootstrap`.
        name: The column of its `samples` to draw; by default the last.
        level: The confidence level of the limits.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.plot.bootstrap(jg.bootstrap(fit, 200, seed=0)).get_xlabel()
        'life'
    """
    samples = replicates.samples
    (name,) = _known([samples.columns[-1] if name is None else name], samples.columns)
    values, ax = samples[name].to_numpy(), style.axes(ax)
    finite = values[np.isfinite(values)]
    ax.hist(finite, bins=int(np.clip(np.sqrt(len(finite)), 5, 60)), color=style.INK, alpha=0.55)
    entries: style.Entries = {"Estimate": ax.axvline(replicates.estimate.to_dict()[name], color="black")}
    for limit in replicates.confint(level).loc[[name]].to_numpy()[0]:
        entries[f"{100 * level:g}% limits"] = ax.axvline(limit, color=style.ACCENT, linestyle="dashed")
    hidden = len(values) - len(finite)
    ax.set(
        xlabel=style.text(name), ylabel=f"Replicates ({hidden:,} not finite, so not shown)" if hidden else "Replicates"
    )
    style.legend(ax, entries)
    return ax


def penalty_path(path: jg.PenaltyPath, *, ax: Axes | None = None) -> Axes:
    """Draw the cross-validated deviance against `alpha`, with one standard error either side.

    Args:
        path: The result of `jaxglm.penalty_path`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative", penalty=jg.ElasticNet(0.1))
        >>> jg.plot.penalty_path(jg.penalty_path(fit, [0.1, 0.01])).get_xlabel()
        'alpha'
    """
    best, cv, ax = path.alpha_min, path.cv, style.axes(ax)
    ax.fill_between(
        cv.index, cv.deviance - cv.std_error, cv.deviance + cv.std_error, color=style.INK, alpha=0.16, linewidth=0
    )
    ax.plot(cv.index, cv.deviance, color=style.INK)
    entries: style.Entries = {
        "alpha_min": ax.axvline(best, color="black"),
        "alpha_1se": ax.axvline(path.alpha_1se, color=style.ACCENT, linestyle="dashed"),
    }
    ax.set(xscale="log", xlabel="alpha", ylabel="Deviance per observation held out")
    style.legend(ax, entries)
    return ax


def _edges(table: pd.DataFrame) -> np.ndarray:
    """The ends of an axis that shows zero, and every finite estimate and limit."""
    values = np.r_[0, table[["estimate", "conf_low", "conf_high"]].to_numpy().ravel()]
    finite = values[np.isfinite(values)]
    return np.array([finite.min(), finite.max()]) + np.array([-0.08, 0.08]) * (np.ptp(finite) or 1)


def _markers(estimate: np.ndarray) -> list[tuple[str, np.ndarray]]:
    return [("o", np.isfinite(estimate)), ("<", estimate == -np.inf), (">", estimate == np.inf)]


def _known(names: Iterable[str], choices: pd.Index) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    for name in (name for name in names if name not in choices):
        raise jg.DataError(f"There is no coefficient {name!r} to draw. {nearest(name, choices)}")
    if not names:
        raise jg.DataError("There is no coefficient to draw.")
    return names
