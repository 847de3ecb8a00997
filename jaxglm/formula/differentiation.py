"""The derivative of a formula's columns in one variable. Transforms are any NumPy code, so they are probed."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from jaxglm.errors import DataError, FitWarning
from jaxglm.formula.coding import LevelCoding, NumberCoding, fields_of
from jaxglm.formula.column import Column
from jaxglm.formula.encoder import Encoder
from jaxglm.formula.evaluation import unwrapped

#: Some rows, and a value of the variable for each, give (columns, rows).
Probe = Callable[[np.ndarray, np.ndarray], np.ndarray]

_ROUNDING = 8 * np.finfo(float).eps
_SHRINKAGE = 32
_MOST_STEPS = 60
# Where the rules of second and fourth order agree to this, the latter has about twice as many digits.
_AGREEMENT = 1e-5
#: Four offsets, then the weights of the changes there in the rules of fourth and of second order.
_CENTRAL = np.array([[1, -1, 2, -2], [2 / 3, -2 / 3, -1 / 12, 1 / 12], [1 / 2, -1 / 2, 0, 0]])
_ONE_SIDED = np.array([[1, 2, 3, 4], [4, -3, 4 / 3, -1 / 4], [2, -1 / 2, 0, 0]])
_INTERVALS = 64
_ZOOMS = 8


class _Lenient(NumberCoding):
    """This coding lets NaN and infinity through, as a probe may fall where a transform is undefined."""

    def read(self, value: object, n_rows: int) -> list[np.ndarray]:
        return [np.asarray(unwrapped(part), np.float64) for part in fields_of(value).values()]


@np.errstate(all="ignore")
def differentiate(encoder: Encoder, columns: Mapping[str, Column], rows: np.ndarray, name: str) -> np.ndarray:
    """Differentiate in `name` the columns of an `encoder` whose terms all hold it. The shape is (columns, rows)."""
    own = [factor for factor in encoder.factors if name in factor.names]
    if all(factor.is_name for factor in own):  # each column is the variable times something else
        ones = Column.read(name, np.ones(len(columns[name].missing)))
        return encoder.encode({**columns, name: ones}, len(rows), rows).T

    x = columns[name].take(rows).numbers()
    codings = dict(encoder.codings)
    for factor in (factor for factor in own if not factor.is_name):
        if isinstance(coding := codings[factor.text], LevelCoding):
            raise _no_slope(name, factor.text, "jumps")
        codings[factor.text] = _Lenient(**vars(coding))
    encoder, texts = replace(encoder, codings=codings), {factor.text for factor in own}
    # A jump may hide behind a factor that is zero in most rows, so it is sought without the other factors.
    alone = tuple(replace(b, factors=tuple(f for f in b.factors if f[0] in texts)) for b in encoder.blocks)
    bare = replace(encoder, factors=tuple(own), blocks=alone)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        if (jumps := _find_jumps(_probe(bare, columns, rows, name), x)).any():
            fault = "jumps, or depends on other rows" if texts & encoder.witnesses.keys() else "jumps"
            raise _no_slope(name, bare.column_terms[jumps.argmax()], fault)
        slopes = _slopes(_probe(encoder, columns, rows, name), x)
    if (unsettled := np.isnan(slopes)).any():
        column, row = np.argwhere(unsettled)[0]
        raise _no_slope(name, encoder.column_terms[column], f"is infinitely steep at {name} = {x[row]:g}")
    return slopes


def _no_slope(name: str, term: str, fault: str) -> DataError:
    return DataError(
        f"{name!r} has no slope, as {term} {fault}. Make that term a column of its own, or leave {name!r} out of "
        "variables=."
    )


def _probe(encoder: Encoder, columns: Mapping[str, Column], among: np.ndarray, name: str) -> Probe:
    used = {key: column for factor in encoder.factors for key, column in factor.inputs(columns).items()}

    def probe(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        taken = {key: column.take(among[rows]) for key, column in used.items()}
        return encoder.encode(taken | {name: replace(taken[name], values=values)}, len(rows)).T

    return probe


def _slopes(probe: Probe, x: np.ndarray) -> np.ndarray:
    """Each row's step shrinks until its slopes settle. Those that never do are NaN."""
    # A spline or a root may be undefined beyond the values seen, so the steps stay among them.
    seen = np.unique(x) if np.ptp(x) else x[0] + np.array([-1, 1]) * (abs(x[0]) / 2 or 1)
    lowest, lower, middle, upper, highest = np.quantile(seen, [0, 0.25, 0.5, 0.75, 1])
    wanted = np.maximum(2.0**-12 * np.abs(x - middle).clip(upper - lower), 2.0**-36 * np.abs(x))
    steps = 2.0 ** np.floor(np.log2(wanted.clip(max=(highest - lowest) / 8)))  # a power of two rounds nothing
    rows = np.arange(len(x))
    base = probe(rows, x)
    slopes, typical = np.full(base.shape, np.nan), np.ptp(base, axis=1, keepdims=True) / (highest - lowest)
    for _ in range(_MOST_STEPS):
        at, step, here = x[rows], steps[rows], base[:, rows]
        at_top, at_bottom = at + 2 * step > highest, at - 2 * step < lowest
        offsets, *rules = np.where(at_top | at_bottom, _ONE_SIDED[..., None], _CENTRAL[..., None])
        step = np.where(at_top, -step, step)
        changes = [probe(rows, at + offset * step) - here for offset in offsets]
        fine, coarse = (sum(w * change for w, change in zip(rule, changes, strict=True)) / step for rule in rules)
        size = np.maximum(np.abs(fine), typical)
        noise = _ROUNDING * (np.abs(here) + np.abs(at) * size) / np.abs(step)
        agree = np.abs(fine - coarse) <= _AGREEMENT * np.abs(fine) + 1e-9 * typical + noise
        settled = agree & np.isfinite(fine) & ((noise <= 1e-2 * size) | (size == 0)) & np.isnan(slopes[:, rows])
        slopes[:, rows] = np.where(settled, fine, slopes[:, rows])
        rows, steps = rows[np.isnan(slopes[:, rows]).any(axis=0)], steps / _SHRINKAGE
        if not len(rows):
            break
    return slopes


def _find_jumps(probe: Probe, x: np.ndarray) -> np.ndarray:
    """Tell for each column whether some change keeps its size while the interval around it shrinks to nothing."""
    order = np.argsort(x)[np.linspace(0, len(x) - 1, _INTERVALS + 1).astype(int)]
    edges, rows = x[order], np.tile(order[:-1], 2)
    # Intervals between neighbours find small jumps, and the whole range those whose place depends on the row.
    low, high = np.r_[edges[:-1], np.full(_INTERVALS, edges[0])], np.r_[edges[1:], np.full(_INTERVALS, edges[-1])]
    each, sizes, largest = np.arange(len(rows)), np.zeros(1), []
    for zoom in range(_ZOOMS):
        points = np.linspace(low, high, _SHRINKAGE + 1, axis=1)
        values = probe(rows.repeat(_SHRINKAGE + 1), points.ravel()).reshape(-1, *points.shape)
        changes = np.nan_to_num(np.diff(values), posinf=0, neginf=0)
        sizes = sizes if zoom else np.abs(changes).sum(axis=2).max(axis=1).clip(1e-300)
        surprises = np.abs(changes - np.median(changes, axis=2, keepdims=True)) / sizes[:, None, None]
        chosen = surprises.max(axis=0).argmax(axis=1)
        low, high = points[each, chosen], points[each, chosen + 1]
        largest.append(surprises.max(axis=2))
    least = max(1e-6, 1e2 * _ROUNDING * np.abs(x).max() / (np.ptp(x) or np.inf))
    return ((largest[-1] > 0.9 * largest[-2]) & (largest[-1] > least)).any(axis=1)
