"""Linear combinations of coefficients, as users write them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from jaxglm.errors import DataError, nearest


class Named(Protocol):
    """A model, or a batch of them."""

    @property
    def names(self) -> list[str]: ...

    def term_of_coefficients(self) -> np.ndarray: ...


class Combinations(NamedTuple):
    """Each is `matrix @ coef - values`."""

    labels: list[str]
    matrix: np.ndarray
    values: np.ndarray


def combinations(model: Named, spec: Any) -> Combinations:
    """Read them from text, a mapping of names to weights, a list of those, or a matrix."""
    parts = [spec] if isinstance(spec, str | Mapping) or not np.iterable(spec) else list(spec)
    if parts and all(isinstance(part, str | Mapping) for part in parts):
        read = [_from_text(model, part) if isinstance(part, str) else _from_weights(model, part) for part in parts]
        labels, matrices, values = zip(*read, strict=True)
        found = Combinations([label for some in labels for label in some], np.vstack(matrices), np.concatenate(values))
    else:
        matrix = np.array(parts, ndmin=2)
        if matrix.dtype.kind not in "biuf" or matrix.shape[1:] != (len(model.names),):
            raise DataError(
                f"Give text such as 'a = b', or a matrix with a column for each of the {len(model.names)} coefficients."
            )
        found = Combinations([str(row) for row in range(len(matrix))], matrix.astype(float), np.zeros(len(matrix)))
    if not found.matrix.any(axis=1).all() or not np.isfinite(found.matrix).all():
        raise DataError(f"{spec!r} has a part that is not a finite combination of the coefficients.")
    return found


def _from_weights(model: Named, weights: Mapping[str, float]) -> Combinations:
    for name in weights.keys() - set(model.names):
        raise DataError(f"There is no coefficient {name!r}. {nearest(name, model.names)}")
    label = " + ".join(f"{weight:g} * {name}" for name, weight in weights.items())
    return Combinations([label], np.array([[weights.get(name, 0.0) for name in model.names]], float), np.zeros(1))


def _from_text(model: Named, text: str) -> Combinations:
    """A term by itself stands for each of its coefficients."""
    names, of_term = model.names, model.term_of_coefficients() == text.strip()
    if text.strip() and of_term.any():
        return Combinations(np.array(names)[of_term].tolist(), np.eye(len(names))[of_term], np.zeros(of_term.sum()))
    # Names hold brackets, bars and signs, so each is swapped for a plain one before parsing.
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    plain = re.sub(rf"(?<![\w.])`?({choices})`?(?![\w.\[(:])", lambda found: f"_{names.index(found[1])}", text)
    for stray in re.findall(
        r"[^\s=+*/(),-]+", re.sub(r"(?<![\w.])(_\d+|\d*\.?\d+\.?(e[-+]?\d+)?)(?![\w.|:])", " ", plain)
    ):
        raise DataError(f"In {text!r}, there is no coefficient {stray!r}. {nearest(stray, names)}")
    plain = re.sub(
        r"(?<![\w.])\d*\.?\d+\.?e[-+]?\d+", lambda found: np.format_float_positional(float(found[0]), trim="0"), plain
    )
    matrices, values, labels = [], [], []
    for piece in plain.split(","):
        # a = b = c is two equations.
        sides = [re.sub(r"^\s*-", "0 -", side) for side in piece.split("=")]
        for left, right in zip(sides, sides[1:] or ["0"], strict=False):
            try:
                parsed = LinearConstraints.from_spec(f"({left}) - ({right})", [f"_{j}" for j in range(len(names))])
            except (FormulaicError, RuntimeError, ValueError, SyntaxError) as error:
                raise DataError(
                    f"Cannot read {text!r} as linear in the coefficients, such as 'a + 2 * b = 1'."
                ) from error
            matrices.append(parsed.constraint_matrix)
            values.append(parsed.constraint_values)
            shown = piece if len(sides) < 3 else f"{left}={right}"
            labels.append(re.sub(r"_(\d+)", lambda found: names[int(found[1])], shown).strip())
    return Combinations(labels, np.vstack(matrices), np.concatenate(values))
