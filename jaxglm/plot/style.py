"""Colours, axes and labels that all the plots share."""

from collections.abc import Hashable

import numpy as np
from matplotlib import colormaps
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container
from matplotlib.typing import ColorType

#: What a legend shows for each label.
Entries = dict[Hashable, Artist | Container]

# Okabe and Ito's colours, which stay distinct with every common kind of colour blindness.
_UNORDERED = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442"]
INK, ACCENT, GUIDE = _UNORDERED[0], _UNORDERED[5], "0.45"


def colours(n: int, ordered: bool) -> list[ColorType]:
    """Choose `n` colours, which run from dark to light if they are `ordered`."""
    if ordered or n > len(_UNORDERED):
        return list(colormaps["viridis"](np.linspace(0, 0.88, n)))
    return list(_UNORDERED[:n])


def axes(ax: Axes | None, height: float = 4) -> Axes:
    """Return `ax`, or else the axes of a new figure that is `height` inches high."""
    if ax is None:
        ax = plt.figure(figsize=(7, height), layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(label: object) -> str:
    """Keep a label as plain text, as matplotlib would typeset what lies between two dollar signs."""
    return str(label).replace("$", r"\$")


def legend(ax: Axes, entries: Entries) -> None:
    """Put the legend beside the axes, where it hides nothing."""
    handles, labels = list(entries.values()), [text(label) for label in entries]
    ax.legend(handles, labels, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), alignment="left")
