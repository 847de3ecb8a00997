"""Plots of many tests."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

import jaxglm as jg
from jaxglm.plot import style

# More points than this are drawn as an image, even in a vector format.
_MOST_VECTOR_POINTS = 5000


def manhattan(
    scan: pd.DataFrame,
    chromosome: ArrayLike | str | None = None,
    position: ArrayLike | str | None = None,
    *,
    threshold: float | None = None,
    labels: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """Draw a scan's p-values along the genome, or in the order of the candidates.

    Args:
        scan: The result of `jaxglm.scan`.
        chromosome: A value for each candidate, or a column of `scan`. The groups are drawn in order of appearance.
        position: Likewise, each candidate's place in its chromosome. By default they are evenly spaced.
        threshold: The p-value at which to draw a line; by default 0.05 over the number of tests.
        labels: The most candidates beyond that line to name.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxglm as jg
        >>> data = jg.datasets.mental()
        >>> found = jg.scan(jg.fit("impairment ~ 1", data, "cumulative"), data[["ses", "life"]])
        >>> [label.get_text() for label in jg.plot.manhattan(found).texts]
        ['life']
    """
    heights, line = _heights(scan, threshold)
    groups, names = pd.factorize(_per_test(scan, "chromosome", chromosome, np.zeros(len(scan))), use_na_sentinel=False)
    in_order = pd.Series(groups).groupby(groups).cumcount().to_numpy()
    places = pd.Series(_per_test(scan, "position", position, in_order), dtype=float)
    first, last = (places.groupby(groups).agg(end).fillna(0).to_numpy() for end in ("min", "max"))
    widths = last - first + ((last - first).sum() / 150 or 1)
    starts = widths.cumsum() - widths
    x = places.to_numpy() + (0 if chromosome is None else (starts - first)[groups])

    ax = style.axes(ax)
    shades = {style.INK: groups % 2 == 0, "0.6": groups % 2 == 1}
    _draw(ax, scan.index, x, heights, shades, line, labels)
    ax.margins(x=0.02)
    if chromosome is None:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel="Candidate" if position is None else "Position")
        return ax
    middles, shown = starts + (last - first) / 2, [0]
    for group in range(1, len(names)):
        room = (len(str(names[group])) + len(str(names[shown[-1]])) + 2) * widths.sum() / 150
        shown += [group] if middles[group] - middles[shown[-1]] > room else []
    ax.set_xticks(middles[shown], [style.text(names[group]) for group in shown])
    ax.set(xlabel="Chromosome")
    return ax


def volcano(tests: pd.DataFrame, *, threshold: float | None = None, labels: int = 5, ax: Axes | None = None) -> Axes:
    """Draw each test's p-value against its estimate. An infinite estimate is an arrowhead at the edge.

    Args:
        tests: The result of `jaxglm.scan`, or one term's rows of `Fits.tidy`.
        threshold: The p-value at which to draw a line; by default 0.05 over the number of tests.
        labels: The most tests beyond that line to name.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxglm as jg
        >>> data = jg.datasets.mental()
        >>> found = jg.scan(jg.fit("impairment ~ 1", data, "cumulative"), data[["ses", "life"]])
        >>> jg.plot.volcano(found).get_xlabel()
        'Estimate'
    """
    (heights, line), estimates = _heights(tests, threshold), tests["estimate"].to_numpy(float)
    if np.isnan(estimates).all():
        raise jg.DataError("There is no estimate to draw. With several slopes, assign one of them to estimate.")
    ax, is_finite = style.axes(ax), np.isfinite(estimates)
    edge = 1.1 * np.abs(estimates[is_finite & ~np.isnan(heights)]).max(initial=0) or 1
    x = estimates.clip(-edge, edge)
    ax.axvline(0, color="0.85", linewidth=0.8)
    _draw(ax, tests.index, x, heights, {style.INK: is_finite}, line, labels)
    for end, marker in ((-np.inf, "<"), (np.inf, ">")):
        ax.plot(x[estimates == end], heights[estimates == end], marker, color=style.GUIDE, markersize=4)
    ax.set(xlabel="Estimate", xlim=(-1.05 * edge, 1.05 * edge))
    return ax


def _heights(tests: pd.DataFrame, threshold: float | None) -> tuple[np.ndarray, float]:
    """-log10 of the p-values, and of the threshold."""
    if "neg_log10_p" in tests:
        heights = tests["neg_log10_p"].to_numpy(float)
    else:
        heights = -np.log10(tests["p_value"].to_numpy(float).clip(np.finfo(float).tiny))
    if not (count := np.count_nonzero(~np.isnan(heights))):
        raise jg.DataError("There is no p-value to draw.")
    if threshold is not None and not 0 < threshold <= 1:
        raise jg.DataError(f"threshold={threshold!r} must be a p-value, such as 5e-8.")
    return heights, -np.log10(threshold or 0.05 / count)


def _per_test(tests: pd.DataFrame, name: str, values: ArrayLike | str | None, default: np.ndarray) -> np.ndarray:
    found = default if values is None else np.asarray(tests.get(values) if isinstance(values, str) else values)
    if found.shape != (len(tests),):
        raise jg.DataError(f"{name} must be a column of the scan, or have a value for each of its {len(tests)} rows.")
    return found


def _draw(
    ax: Axes, names: pd.Index, x: np.ndarray, y: np.ndarray, shades: dict[str, np.ndarray], line: float, labels: int
) -> None:
    is_hit, is_image = y > line, len(x) > _MOST_VECTOR_POINTS
    for colour, own in shades.items():
        ax.plot(x[own & ~is_hit], y[own & ~is_hit], ".", color=colour, markersize=3, rasterized=is_image)
    hits = is_hit & np.any(list(shades.values()), axis=0)
    ax.plot(x[hits], y[hits], ".", color=style.ACCENT, markersize=6, rasterized=is_image)
    ax.axhline(line, color=style.GUIDE, linewidth=0.8, linestyle="--")
    top, (left, right) = 1.1 * max(np.nanmax(y), line) or 1, (np.nanmin(x), np.nanmax(x))
    ax.set(ylabel="-log10 p", ylim=(0, top))
    # The strongest is named first, and then only those whose names would not cover another.
    free = is_hit & ~np.isnan(x)
    while free.any() and labels > 0:
        best = np.where(free, y, -1).argmax()
        name, side = names[best], -1 if x[best] > (left + right) / 2 else 1
        label = style.text(", ".join(map(str, name)) if isinstance(name, tuple) else name)
        align = "left" if side > 0 else "right"
        ax.annotate(label, (x[best], y[best]), (4 * side, 2), textcoords="offset points", ha=align, fontsize="small")
        free &= (np.abs(x - x[best]) > (right - left) / 7) | (np.abs(y - y[best]) > top / 20)
        labels -= 1
