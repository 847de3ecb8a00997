"""A model's coefficients: their names, their places among the form's parameters, and what constrains them.

Partial proportional odds, trends, structured thresholds, scale effects and further predictors all come down to that.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg

from jaxglm.core.families import Family
from jaxglm.core.form import ModelForm
from jaxglm.core.penalties import ElasticNet, Firth
from jaxglm.core.spec import ConstraintMatrix, ModelSpec
from jaxglm.errors import DataError, TooFewLevels, listing

Thresholds = Literal["flexible", "equidistant", "symmetric"]
#: The name of the predictor that the main formula gives.
MAIN = ""


class ColumnRole(NamedTuple):
    """How a column enters the predictors."""

    part: str = MAIN  # or the name of another predictor; in an ordinal model, that is the scale
    per_split: bool = False  # it has a slope at each split, or a trend
    scores: tuple[float, ...] | None = None  # of a trend over the splits


class _Block(NamedTuple):
    """The coefficients of the intercepts, or of one column."""

    places: list[int]
    prefixes: list[str]  # of a column's names; or the intercepts' names
    constraints: np.ndarray | None = None  # (the form's parameters, these coefficients); None where they are the same


def form_of(family: Family, n_levels: int, roles: Iterable[ColumnRole]) -> ModelForm:
    """The simplest form that has room for columns in these roles."""
    roles = set(roles)
    has_others = any(role.part != MAIN for role in roles)
    if family.numeric:
        return ModelForm(family, 0, per_split=has_others)
    return ModelForm(family, n_levels, any(role.per_split for role in roles), has_others)


def centred_columns(family: Family, roles: Sequence[ColumnRole], intercepts: Mapping[str, bool]) -> np.ndarray:
    """The columns that may be centred, as their predictor has an intercept to absorb a shift. A scale has none."""
    parts = {part: constant and not (part != MAIN and family.ordinal) for part, constant in intercepts.items()}
    return np.array([parts[role.part] for role in roles], bool)


@dataclass(frozen=True)
class Structure:
    """Which of a form's parameters a model estimates, under what names, and how they are tied together."""

    form: ModelForm
    roles: Sequence[ColumnRole]
    names: list[str]
    reported: np.ndarray  # the place of each of `names` among the form's parameters
    centred: np.ndarray  # see `centred_columns`
    intercept_block: _Block
    slope_blocks: Mapping[ColumnRole, _Block]

    @classmethod
    def of(
        cls,
        family: Family,
        levels: Sequence[str],
        columns: Sequence[str],
        roles: Sequence[ColumnRole],
        intercepts: Mapping[str, bool],
        thresholds: Thresholds = "flexible",
    ) -> "Structure":
        """`intercepts` says, for the main predictor and each other that has columns, whether it has one."""
        form = form_of(family, len(levels), roles)
        first = _intercept_block(form, levels, intercepts, thresholds)
        blocks = {role: _slope_block(role, form, levels, first) for role in set(roles)}
        names, reported = list(first.prefixes), list(first.places)
        start, step = form.n_intercepts, form.slopes_per_column
        for position, (column, role) in enumerate(zip(columns, roles, strict=True)):
            names += [prefix + column for prefix in blocks[role].prefixes]
            reported += [start + position * step + place for place in blocks[role].places]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise DataError(f"Several coefficients would be named {listing(repeated)}. Rename the column or the level.")
        centred = centred_columns(family, roles, intercepts)
        return cls(form, roles, names, np.array(reported, int), centred, first, blocks)

    @cached_property
    def column_of(self) -> np.ndarray:
        """The column of each of the form's parameters; -1 for an intercept."""
        return self.form.per_parameter(-1, np.arange(len(self.roles)))

    @property
    def columns(self) -> np.ndarray:
        """The column of each of `names`; -1 for an intercept."""
        return self.column_of[self.reported]

    @property
    def is_constrained(self) -> bool:
        return any(block.constraints is not None for block in (self.intercept_block, *self.slope_blocks.values()))

    @cached_property
    def constraints(self) -> ConstraintMatrix | None:
        """The blocks' constraints as one matrix. None where each coefficient is simply one of the parameters."""
        if not self.is_constrained:
            return None

        def square(block: _Block, size: int) -> np.ndarray:
            if block.constraints is None:
                return np.eye(size)
            return np.pad(block.constraints, [(0, size - length) for length in block.constraints.shape])

        places, first = self.intercept_block.places, square(self.intercept_block, self.form.n_intercepts)
        back = np.zeros_like(first)
        back[places] = np.linalg.pinv(first[:, places])
        slopes = (square(self.slope_blocks[role], self.form.slopes_per_column) for role in self.roles)
        return ConstraintMatrix(np.asarray(linalg.block_diag(first, *slopes)), back)

    def spec(self, penalty: Firth | ElasticNet | None = None, aliased: np.ndarray | None = None) -> ModelSpec:
        """The specification for the user's own columns, without those that are `aliased`."""
        free = np.zeros(len(self.column_of), bool)
        free[self.reported] = True
        if aliased is not None:
            free &= self.form.per_parameter(True, ~aliased)
        shrinkage = penalty.shrinkage(free & (self.column_of >= 0)) if isinstance(penalty, ElasticNet) else None
        firth = free if isinstance(penalty, Firth) else None
        return ModelSpec(self.form, free, self.centred, self.constraints, firth, shrinkage)


def _intercept_block(
    form: ModelForm, levels: Sequence[str], intercepts: Mapping[str, bool], thresholds: Thresholds
) -> _Block:
    family = form.family
    names = family.intercept_names(levels)
    if thresholds != "flexible":
        matrix, names = threshold_matrix(thresholds, len(names))
        return _Block(list(range(len(names))), names, matrix)
    parts = [MAIN, *family.other_predictors] if family.numeric else [MAIN] * len(names)
    places = [place for place, part in enumerate(parts) if intercepts.get(part, True)]
    return _Block(places, [names[place] for place in places])


def threshold_matrix(thresholds: Thresholds, n_splits: int) -> tuple[np.ndarray, list[str]]:
    """The matrix from coefficients to structured thresholds, and the coefficients' names, as in R's `ordinal::clm`."""
    splits = np.arange(n_splits)
    if thresholds == "equidistant":
        return np.column_stack([np.ones(n_splits), splits])[:, :n_splits], ["threshold", "spacing"][:n_splits]
    from_middle = splits - (n_splits - 1) / 2
    steps = range(1, (n_splits + 1) // 2)
    spacings = {f"spacing.{step}": np.sign(from_middle) * (np.floor(np.abs(from_middle)) == step) for step in steps}
    halves = {"central.1": from_middle < 0, "central.2": from_middle > 0}
    columns = ({"central": np.ones(n_splits)} if n_splits % 2 else halves) | spacings
    return np.column_stack(list(columns.values())).astype(float), list(columns)


def _slope_block(role: ColumnRole, form: ModelForm, levels: Sequence[str], intercepts: _Block) -> _Block:
    family, n_splits = form.family, form.n_locations
    if role.part != MAIN:
        return _Block([n_splits if form.scaled else 1 + family.other_predictors.index(role.part)], [""])
    if not (family.ordinal and form.per_split):
        prefixes = family.slope_names(levels, "")
        return _Block(list(range(len(prefixes))), prefixes)
    if not role.per_split:
        return _Block([0], [""], np.ones((n_splits, 1)))
    if role.scores is None:
        # The slopes follow any structure of the thresholds, or else the model would depend on where x is zero.
        return intercepts._replace(prefixes=[f"{name}: " for name in intercepts.prefixes])
    if len(role.scores) != n_splits:
        raise DataError(f"nonparallel gives {len(role.scores)} scores, but there are {n_splits} splits.")
    if len(set(role.scores)) < 2:
        raise TooFewLevels(
            f"A trend needs two splits with different scores, but nonparallel gives {list(role.scores)}."
        )
    trend, thresholds = np.column_stack([np.ones(n_splits), role.scores]), intercepts.constraints
    if thresholds is not None and not np.allclose(thresholds @ np.linalg.pinv(thresholds) @ trend, trend):
        raise DataError(
            f"The scores {list(role.scores)} of nonparallel do not have the structure of the thresholds, so the model "
            "would depend on where the term is zero. Use evenly spaced scores, or flexible thresholds."
        )
    return _Block([0, 1], ["", "trend: "], trend)
