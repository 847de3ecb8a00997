"""`ArrayModel`: a model of the columns x0, x1, ... of a matrix that may be traced."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from jaxglm.core.backend import Array
from jaxglm.core.families import Family, NumericFamily
from jaxglm.core.form import ModelForm
from jaxglm.core.model_options import ModelOptions
from jaxglm.core.rows import Rows
from jaxglm.core.spec import ModelSpec
from jaxglm.core.structure import MAIN, ColumnRole, Structure
from jaxglm.errors import DataError, check_count, listing, nearest


class ArrayModel(NamedTuple):
    """A specification, and where the user's columns and coefficients lie in it. None means in the same places."""

    spec: ModelSpec
    #: The column of X behind each of the model's. One that is also in the scale, say, comes twice.
    picks: Array | None
    #: The place of each coefficient of `Fit.coef`.
    reported: Array | None

    @classmethod
    def of(
        cls, options: ModelOptions, n_levels: int, X: Array, coefficients: Mapping[str, Array | None]
    ) -> "ArrayModel":
        """The model for `X`. Each of the named vectors of `coefficients` is refused unless it has the right length."""
        if X.ndim != 2:
            raise DataError(f"X must have shape (rows, columns), not {X.shape}.")
        structure, picks = structure_of(options, n_levels, X.shape[1])
        names = structure.names
        for label, values in coefficients.items():
            if values is not None and values.shape != (len(names),):
                raise DataError(
                    f"{label} has shape {values.shape}, but these options, levels and columns need {len(names)} "
                    f"values: {listing(names)}. X must not hold a constant column."
                )
        spec = structure.spec(options.penalty)
        return cls(spec, _unless_all(picks, X.shape[1]), _unless_all(structure.reported, len(spec.free)))

    def in_dtype(self, dtype: np.dtype) -> "ArrayModel":
        """With its numbers in this precision. A traced `alpha` cannot be refused, so a negative one becomes NaN."""
        constraints = jax.tree.map(lambda part: part.astype(dtype), self.spec.constraints)
        shrinkage = jax.tree.map(lambda part: jnp.where(part < 0, jnp.nan, part).astype(dtype), self.spec.shrinkage)
        return self._replace(spec=self.spec._replace(constraints=constraints, shrinkage=shrinkage))

    def placed(self, params: Array) -> Array:
        """From the order of `Fit.coef` to the specification's, with zeros in the places that are not free."""
        if self.reported is None:
            return params
        return jnp.zeros(len(self.spec.free), params.dtype).at[self.reported].set(params)

    def report(self, values: Array) -> Array:
        """The inverse of `placed`, for a vector or a square matrix."""
        if self.reported is None:
            return values
        return values[self.reported] if values.ndim == 1 else values[self.reported][:, self.reported]

    def rows(self, X: Array, y: Array | None, weights: Array | None, offset: Array | None) -> Rows:
        return checked_rows(self.spec.form, X if self.picks is None else X[:, self.picks], y, weights, offset)


def structure_of(options: ModelOptions, n_levels: int, n_columns: int) -> tuple[Structure, np.ndarray]:
    """The coefficients of a model of so many columns, and the column of X behind each of the model's own."""
    family, names = options.family, [f"x{j}" for j in range(n_columns)]
    columns, picks, intercepts = list(names), list(range(n_columns)), {MAIN: bool(options.intercept)}
    roles = [ColumnRole(per_split=options.nonparallel is True)] * n_columns
    if isinstance(options.nonparallel, Mapping):
        for term, scores in options.nonparallel.items():
            roles[_position(term, names, "nonparallel")] = ColumnRole(MAIN, True, scores)
    for part, text in options.other_formulas.items():
        positions, intercepts[part] = _right_side(part, text, names)
        columns += [f"{part}: {names[position]}" for position in positions]
        roles += [ColumnRole(part)] * len(positions)
        picks += positions
    structure = Structure.of(family, _levels(family, n_levels), columns, roles, intercepts, options.thresholds)
    return structure, np.array(picks, int)


def checked_rows(form: ModelForm, X: Array, y: Array | None, weights: Array | None, offset: Array | None) -> Rows:
    """The user's arrays in the dtype of `X`. Traced values cannot raise, so a bad code or weight becomes NaN."""

    def per_row(name: str, values: Array | None, default: int) -> Array:
        values = jnp.full(len(X), default) if values is None else values
        if values.shape != (len(X),):
            raise DataError(f"{name} has shape {values.shape}, but there are {len(X)} rows.")
        return values.astype(X.dtype)

    y, weights, offset = per_row("y", y, 0), per_row("weights", weights, 1), per_row("offset", offset, 0)
    if isinstance(form.family, NumericFamily):
        valid = jnp.isfinite(y) & form.family.allows(y) & (weights >= 0)
    else:
        valid = (y >= 0) & (y < form.n_levels) & (y == jnp.round(y)) & (weights >= 0)
    # A row of weight zero may hold anything. Finite ones are kept, for the derivative in their weights.
    blank = (weights == 0) & ~(valid & jnp.isfinite(offset) & jnp.isfinite(X).all(axis=1))
    return Rows(
        X=jnp.where(blank[None], 0, X.T),
        y=jnp.where(valid, y, 0).astype(X.dtype if form.family.numeric else np.int32),
        weights=jnp.where(valid | blank, weights, jnp.nan),
        offset=jnp.where(blank, 0, offset),
    )


def _levels(family: Family, n_levels: int) -> list[str]:
    if family.numeric:
        return []
    if isinstance(n_levels, Tracer):
        raise DataError("n_levels cannot be traced, as it sets the shapes. Close over it, or make it static.")
    if n_levels < 2 or n_levels != (family.fixed_levels or n_levels):
        raise DataError(f"The {family.title} family cannot have {n_levels} levels. Check n_levels and params.")
    check_count("n_levels", np.asarray(n_levels).item())
    return [str(level) for level in range(n_levels)]


def _right_side(part: str, text: object, names: list[str]) -> tuple[list[int], bool]:
    """The columns that a formula such as `"~ 0 + x2"` or `"~ . - x1"` names, and whether it has an intercept."""
    if not isinstance(text, str) or "~" in (terms := text.strip().removeprefix("~")):
        raise DataError(f"The formula of {part} should be a right side such as '~ x', not {text!r}.")
    chosen: dict[int, None] = {}
    intercept = True
    for sign, term in re.findall(r"([+-]?)\s*([^+\s-][^+-]*)", terms):
        term = term.strip()
        if term in ("0", "1"):
            intercept = (term == "1") == (sign != "-")
            continue
        named = dict.fromkeys(range(len(names)) if term == "." else [_position(term, names, part)])
        chosen = {position: None for position in chosen | named if sign != "-" or position not in named}
    return list(chosen), intercept


def _position(term: str, names: list[str], option: str) -> int:
    if term not in names:
        raise DataError(f"With arrays, {option} can only name columns of X, not {term!r}. {nearest(term, names)}")
    return names.index(term)


def _unless_all(places: np.ndarray, size: int) -> np.ndarray | None:
    return None if np.array_equal(places, np.arange(size)) else places
