"""Quantile-quantile plots."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

import jaxglm as jg
from jaxglm.plot import style

_MOST_POINTS = 4000


def residual_qq(fit: jg.Fit, *, seed: int | None = 0, ax: Axes | None = None) -> Axes:
    """Draw randomised quantile residuals against the standard normal, with a pointwise 95% band.

    A row of frequency weight f gives f points.

    Args:
        fit: A fitted model that has its rows.
        seed: It fixes the random numbers of the residuals.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> len(jg.plot.residual_qq(fit).lines[-1].get_ydata())
        40
    """
    values = np.sort(jg.residuals(fit, "quantile", seed, by_unit=True).dropna().to_numpy())
    ranks, *expected = _order_statistics(len(values))
    ax = _draw(style.axes(ax), values[ranks], *map(special.ndtri, expected))
    ax.set(xlabel="Normal quantile", ylabel="Quantile residual")
    return ax


def scan_qq(scan: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw a scan's p-values against uniform ones, with a pointwise 95% band and the genomic inflation factor.

    Args:
        scan: The result of `jaxglm.scan`, of which only the column `neg_log10_p` is read.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxglm as jg
        >>> data = jg.datasets.mental()
        >>> found = jg.scan(jg.fit("impairment ~ ses", data, "cumulative"), data[["life"]])
        >>> jg.plot.scan_qq(found).get_ylabel()
        'Observed -log10 p'
    """
    values = -np.sort(-scan["neg_log10_p"].dropna().to_numpy())
    if not len(values):
        raise jg.DataError("The scan has no p-value to draw.")
    ranks, *expected = _order_statistics(len(values))
    ax = _draw(style.axes(ax), values[ranks], *(-np.log10(part) for part in expected))
    inflation = special.chdtri(1, 10 ** -np.median(values)) / special.chdtri(1, 0.5)
    ax.text(0.04, 0.96, f"Inflation factor {inflation:.3f}", transform=ax.transAxes, va="top")
    ax.set(xlabel="Expected -log10 p", ylabel="Observed -log10 p")
    return ax


def _order_statistics(n: int) -> tuple[np.ndarray, ...]:
    """Ranks to draw, thinned in the middle only; and the median and limits of a uniform sample's value at each."""
    half = np.unique(np.geomspace(1, (n + 1) // 2, _MOST_POINTS // 2).round().astype(int)) - 1
    ranks = np.arange(n) if n <= _MOST_POINTS else np.union1d(half, n - 1 - half)
    return ranks, *(special.betaincinv(ranks + 1, n - ranks, share) for share in (0.5, 0.025, 0.975))


def _draw(ax: Axes, observed: np.ndarray, expected: np.ndarray, low: np.ndarray, high: np.ndarray) -> Axes:
    ax.fill_between(expected, low, high, color="0.88", linewidth=0)
    ax.plot(expected, expected, color=style.GUIDE, linewidth=0.8)
    ax.plot(expected, observed, ".", color=style.INK, markersize=4)
    return ax
