"""What a model predicts."""

import textwrap
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.typing import ColorType

import jaxglm as jg
from jaxglm.core.backend import Array
from jaxglm.engine.tiling import map_rows
from jaxglm.formula.column import plain_label
from jaxglm.formula.counterfactual import Counterfactuals, is_zero_one
from jaxglm.inference.averages import counterfactuals
from jaxglm.inference.validity import check_fit
from jaxglm.plot import style

_DASHES = ("-", "--", ":", "-.")
_MARKERS = "os^D"
_MOST_CURVES = 24
_FEW_VALUES = 8
_MOST_NAMED = 12


def probabilities(
    fit: jg.Fit,
    x: str,
    by: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    levels: Sequence[Hashable] | None = None,
    level: float = 0.95,
    offset: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw predicted probabilities, or the mean response, against `x`, with pointwise confidence bands.

    A line above the plot gives the values at which the other variables are held.

    Args:
        fit: A fitted model that has its rows.
        x: The variable on the horizontal axis.
        by: A second variable, for an interaction plot. A number with few values is shown at each, and any other at
            a low, a middle and a high one.
        at: Values of any variables, as in `jaxglm.grid`. The others are at their mean or commonest level.
        levels: The levels to draw; by default all, or the event of `Bernoulli`.
        level: The confidence level of the bands.
        offset: The offset's value, where the model's offset is not a column.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.plot.probabilities(fit, "life", at={"ses": 1}).get_title("left")
        'Held at ses = 1'
    """
    check_fit(fit)
    model, worlds = fit.inner.model, counterfactuals(fit.inner.problem_for("probabilities"))
    known = fit.levels or [model.response.name]
    shown = list(levels or (known[1:] if fit.family.fixed_levels else known))
    if unknown := set(shown) - set(known):
        raise jg.DataError(f"levels names {unknown}, but the model's are {fit.levels}.")
    values = _grid_values(worlds, x, by, at or {}, len(shown))
    rows = jg.grid(fit, values)
    for name in (name for name in values if name not in (x, by) and _column(rows, name).nunique() > 1):
        raise jg.DataError(f"at gives several values of {name!r}, which is neither x nor by.")
    bands = _bands(fit, rows, level, None if offset is None else np.full(len(rows), offset))
    groups = pd.Series(0, rows.index) if by is None else _column(rows, by)
    labels, ax = groups.unique().tolist(), style.axes(ax)
    if len(shown) * len(labels) > _MOST_CURVES or (len(shown) > 1 and len(labels) > len(_DASHES)):
        raise jg.DataError("That is too many curves to read. Choose some with levels=, or with at= for by.")

    # Colours tell the levels apart, and dashes the groups, unless there is only one level to show.
    by_level, along = len(shown) > 1 or by is None, _column(rows, x)
    n_colours, ordered = (len(shown), fit.family.ordinal) if by_level else (len(labels), groups.dtype.kind == "f")
    palette = style.colours(n_colours, ordered)
    for turn, label in enumerate(labels):
        for place, name in enumerate(shown):
            band = pd.DataFrame(bands.xs(name, level="level")).loc[(groups == label).to_numpy()]
            nudge = 0.5 * ((turn * len(shown) + place + 0.5) / (len(shown) * len(labels)) - 0.5)
            _draw(ax, along.loc[groups == label], band, palette[place if by_level else turn], turn * by_level, nudge)

    entries: style.Entries = {name: Patch(color=palette[place]) for place, name in enumerate(shown) if len(shown) > 1}
    for turn, label in enumerate(labels if by is not None else ()):
        if by_level:
            line = Line2D([], [], color="0.2", linestyle=_DASHES[turn], marker=_MARKERS[turn] * _is_factor(along))
        else:
            line = Line2D([], [], color=palette[turn])
        entries[f"{by} = {plain_label(label)}"] = line
    if entries:
        style.legend(ax, entries)
    quantity = (
        f"Mean of {shown[0]}" if not fit.levels else "Probability" if len(shown) > 1 else f"Probability of {shown[0]}"
    )
    ax.set(xlabel=style.text(x), ylabel=style.text(quantity))
    others = rows.drop(columns=[_column(rows, name).name for name in (x, by) if name is not None])
    held = {name: column.iloc[0] for name, column in others.items()}
    if offset is not None:
        held[model.design.offset_name or "offset"] = offset
    ax.set_title(_caption(held), loc="left", fontsize="small", color="0.3")
    if fit.levels:
        # The margins keep a curve at exactly 0 or 1 off the frame.
        ax.set_ylim(*np.array([-0.02, 1.02]) * min(1, 1.03 * ax.get_ylim()[1]))
    return ax


def latent(fit: jg.Fit, at: Mapping[str, Any] | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the latent distribution of a `Cumulative` model, cut into the levels at the thresholds.

    Args:
        fit: A `Cumulative` model with parallel slopes that has its rows.
        at: Values of any variables, as in `jaxglm.grid`. There is a distribution for each row of that grid, one
            above another; by default one typical row.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> [label.get_text() for label in jg.plot.latent(fit, {"ses": [0, 1]}).get_yticklabels()]
        ['ses = 0', 'ses = 1']
    """
    family, rows = fit.family, jg.grid(fit, dict(at or {}))
    if not isinstance(family, jg.Cumulative) or fit.nonparallel or not fit.converged or len(rows) > _MOST_CURVES:
        raise jg.DataError("latent needs a Cumulative fit that is ok, with parallel slopes, and a few rows in at.")
    cuts, centres, spreads = _latent_scale(fit, rows)
    reach = np.abs(family.distribution.quantile(np.array([0.003, 0.997]))).clip(max=7)
    steps = np.linspace(
        min(cuts[0] - 1, *(centres - reach[0] * spreads)), max(cuts[-1] + 1, *(centres + reach[1] * spreads)), 600
    )
    steps = np.union1d(steps, cuts)
    z = (steps - centres[:, None]) / spreads[:, None]
    densities = map_rows(_density, (family,), 16, fit.inner.model.placement, z.ravel()).reshape(z.shape)
    densities = densities / spreads[:, None]

    ax, palette = style.axes(ax, 2.4 + 0.8 * len(rows)), style.colours(len(fit.levels), True)
    edges = np.r_[-np.inf, cuts, np.inf]
    for base, density in enumerate(0.92 * densities / densities.max()):
        for colour, low, high in zip(palette, edges[:-1], edges[1:], strict=True):
            part = (steps >= low) & (steps <= high)
            ax.fill_between(steps[part], base, base + density[part], color=colour, linewidth=0)
    ax.vlines(cuts, 0, len(rows), style.GUIDE, "dashed", linewidth=0.8)
    names = [", ".join(f"{name} = {_column(rows, name)[row]}" for name in at or ()) for row in rows.index]
    ax.set_yticks(np.arange(len(rows)) + 0.4, map(style.text, names))
    ax.tick_params(axis="y", length=0)
    ax.set(xlabel="Latent variable", xlim=steps[[0, -1]], ylim=(0, len(rows)))
    style.legend(ax, {name: Patch(color=colour) for name, colour in zip(fit.levels, palette, strict=True)})
    return ax


def _density(family: jg.Cumulative, z: Array) -> Array:
    return jax.grad(lambda z: jnp.exp(family.distribution.log_cdf(z)).sum())(z)


def _latent_scale(fit: jg.Fit, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The thresholds, and each row's location and scale, from z = (threshold - location) / scale."""
    cuts, z = fit.thresholds.to_numpy(), fit.predict(rows, "link").to_numpy()
    if len(cuts) < 2 and fit.slopes.index.str.startswith("scale: ").any():
        raise jg.DataError("latent needs three or more levels to show a scale.")
    spreads = np.ones(len(z)) if len(cuts) < 2 else (cuts[-1] - cuts[0]) / (z[:, -1] - z[:, 0])
    return cuts, cuts[0] - spreads * z[:, 0], spreads


def _grid_values(
    worlds: Counterfactuals, x: str, by: str | None, at: Mapping[str, object], n_shown: int
) -> dict[str, object]:
    """What to ask of `jaxglm.grid`, where None stands for every level or the whole range."""
    values: dict[str, object] = {x: None, **({} if by is None else {by: None}), **at}
    for name in (x, by):
        if name not in worlds.variables or values[name] is not None or worlds.is_factor(column := worlds.column(name)):
            continue
        if is_zero_one(column):
            values[name] = [0, 1]
        elif name == by:
            most = _FEW_VALUES if n_shown == 1 else min(len(_DASHES), _MOST_CURVES // n_shown)
            values[name] = _telling_values(column.numbers()[~column.missing], most)
    return values


def _bands(fit: jg.Fit, rows: pd.DataFrame, level: float, offset: np.ndarray | None) -> pd.DataFrame:
    """A fit without standard errors gets curves without bands."""
    if not isinstance(fit.penalty, jg.ElasticNet):
        return jg.predict_interval(fit, rows, level, offset=offset)
    fitted = pd.DataFrame(fit.predict(rows, "probs" if fit.levels else "response", offset=offset))
    estimate = fitted.rename_axis(columns="level").stack(future_stack=True)
    return pd.DataFrame({"estimate": estimate, "conf_low": np.nan, "conf_high": np.nan})


def _draw(ax: Axes, x: pd.Series, band: pd.DataFrame, colour: ColorType, look: int, nudge: float) -> None:
    estimate, low, high = (band[name].to_numpy() for name in ("estimate", "conf_low", "conf_high"))
    if not _is_factor(x):
        ax.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
        ax.plot(x, estimate, color=colour, linestyle=_DASHES[look])
        return
    places = np.arange(len(x)) + nudge
    ax.vlines(places, low, high, color=colour)
    ax.plot(places, estimate, color=colour, linestyle=_DASHES[look], linewidth=0.7, marker=_MARKERS[look])
    ax.set_xticks(np.arange(len(x)), map(style.text, x))


def _is_factor(x: pd.Series) -> bool:
    return x.dtype.kind not in "iuf" or (x.dtype.kind != "f" and x.nunique() <= _MOST_CURVES)


def _telling_values(x: np.ndarray, most: int) -> np.ndarray:
    """All that `x` takes if they are few, and else three of them, which are rounded if it is continuous."""
    seen = np.unique(x)
    if len(seen) <= most:
        return seen
    shares = [1 / 6, 1 / 2, 5 / 6]
    chosen = np.quantile(x, shares, method="nearest")
    chosen = chosen if np.diff(chosen).all() else np.quantile(seen, shares, method="nearest")
    if len(seen) <= _MOST_CURVES:
        return np.unique(chosen)
    rounded = chosen.round(1 - int(np.floor(np.log10(np.diff(chosen).min()))))
    return np.where((rounded > seen[0]) & (rounded < seen[-1]), rounded, chosen)


def _caption(held: Mapping[Hashable, object]) -> str:
    parts = [
        f"{name} = {value:.5g}" if isinstance(value, float) else f"{name} = {value}" for name, value in held.items()
    ]
    if len(parts) > _MOST_NAMED:
        parts[_MOST_NAMED:] = [f"and {len(parts) - _MOST_NAMED} more as in jaxglm.grid"]
    return style.text(textwrap.fill(f"Held at {', '.join(parts)}", 80)) if parts else ""


def _column(rows: pd.DataFrame, name: str) -> pd.Series:
    """A fit from a table of arrays calls its columns x0, x1, ..."""
    return rows.loc[:, name] if name in rows else rows.iloc[:, int(name[1:])]
