"""Colours, axes and labels that all the plots share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay distinct with every common kind of colour blindness.
_UNORDERED = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442"]
INK, ACCENT, GUIDE = _UNORDERED[0], _UNORDERED[5], "0.45"


def colours(n: int, ordered: bool) -> list[Any]:
    if ordered or n > len(_UNORDERED):
        return list(colormaps["viridis"](np.linspace(0, 0.88, n)))
    return _UNORDERED[:n]


def axes(ax: Axes | None, height: float = 4) -> Axes:
    if ax is None:
        ax = plt.figure(figsize=(7, height), layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(label: Any) -> str:
    """matplotlib would typeset what lies between two dollar signs."""
    return str(label).replace("$", r"\$")


def legend(ax: Axes, entries: Mapping[Any, Any], title: Any = None) -> None:
    """Beside the axes, where it hides nothing."""
    labels, title = [text(label) for label in entries], None if title is None else text(title)
    ax.legend(
        list(entries.values()),
        labels,
        title=title,
        frameon=False,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        alignment="left",
    )
