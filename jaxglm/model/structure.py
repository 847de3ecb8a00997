"""A model's coefficients: their names, their places among the layout's parameters, and what ties them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from jaxglm.core.layout import Layout, Ties
from jaxglm.core.likelihood import Objective
from jaxglm.core.penalties import ElasticNet, Firth
from jaxglm.design.design import MAIN, Design
from jaxglm.design.limits import MAX_PARAMETERS
from jaxglm.design.response import Response, TooFewLevels
from jaxglm.errors import DataError, listing, nearest
from jaxglm.model.basis import ColumnGroup
from jaxglm.model.options import Options
from jaxglm.model.thresholds import threshold_matrix


class Kind(NamedTuple):
    """How a column enters the predictors."""

    part: str
    per_split: bool = False
    scores: tuple[float, ...] | None = None


class _Block(NamedTuple):
    """The coefficients of the intercepts, or of one column."""

    places: list[int]
    prefixes: list[str]  # of a column's names; or the intercepts' names
    ties: np.ndarray | None = None  # (the layout's parameters, these coefficients); None where they are the same


@dataclass(frozen=True)
class Structure:
    layout: Layout
    names: list[str]
    reported: np.ndarray  # the place of each of `names`
    column_of: np.ndarray  # for each place; -1 for the intercepts
    ties: Ties | None
    penalty: Firth | ElasticNet | None

    @classmethod
    def of(cls, design: Design, levels: list[str], options: Options) -> "Structure":
        layout, kinds = layout_of(design, len(levels), options), kinds_of(design, options)
        intercepts = _intercept_block(design, layout, levels, options)
        blocks = {kind: _slope_block(kind, layout, levels, intercepts) for kind in set(kinds)}
        _check_size(
            layout, len(kinds), options, any(block.ties is not None for block in (intercepts, *blocks.values()))
        )
        names, reported = list(intercepts.prefixes), list(intercepts.places)
        first, step = layout.n_intercepts, layout.slopes_per_column
        for position, (column, kind) in enumerate(zip(design.columns, kinds, strict=True)):
            names += [prefix + column for prefix in blocks[kind].prefixes]
            reported += [first + position * step + place for place in blocks[kind].places]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise DataError(f"Several coefficients would be named {listing(repeated)}. Rename the column or the level.")
        ties = _ties(layout, intercepts, [blocks[kind] for kind in kinds])
        column_of = layout.per_parameter(-1, np.arange(len(kinds)))
        return cls(layout, names, np.array(reported, int), column_of, ties, options.penalty)

    @property
    def columns(self) -> np.ndarray:
        """The column of each of `names`; -1 for an intercept."""
        return self.column_of[self.reported]

    def objective(self, aliased: np.ndarray, scale: np.ndarray) -> Objective:
        """For columns that are divided by `scale`."""
        layout, penalty, free = self.layout, self.penalty, np.zeros(len(self.column_of), bool)
        free[self.reported] = True
        free &= layout.per_parameter(True, ~aliased)
        shrinkage = None
        if isinstance(penalty, ElasticNet):
            shrinkage = penalty.shrinkage(free & (self.column_of >= 0)).on_scale(layout.per_parameter(1.0, scale))
        firth = free if isinstance(penalty, Firth) else None
        return Objective(layout=layout, free=free, ties=self.ties, firth=firth, shrinkage=shrinkage)


def layout_of(design: Design, n_levels: int, options: Options) -> Layout:
    family, kinds = options.family, set(kinds_of(design, options))
    has_others = any(kind.part != MAIN for kind in kinds)
    if family.numeric:
        return Layout(family, 0, per_split=has_others)
    return Layout(family, n_levels, any(kind.per_split for kind in kinds), has_others)


def kinds_of(design: Design, options: Options) -> list[Kind]:
    chosen = options.nonparallel
    if not isinstance(chosen, Mapping):
        kinds = {part: Kind(part, bool(chosen) and part == MAIN) for part in design.intercepts}
        return [kinds[regressor.part] for regressor in design.regressors]
    scores = {term_named(design.terms, name, "nonparallel"): values for name, values in chosen.items()}
    return [
        Kind(MAIN, True, scores[term]) if part == MAIN and term in scores else Kind(part)
        for _, term, part in design.regressors
    ]


def term_named(terms: Sequence[str], name: str, option: str) -> str:
    """The formula's own spelling of a term, whatever the spaces, the quotes and the order of its factors."""

    def spelling(term: str) -> list[str]:
        return sorted("".join(str(term).replace("`", "").replace('"', "'").split()).split(":"))

    for term in [name] if name in terms else terms:
        if spelling(term) == spelling(name):
            return term
    raise DataError(f"{option} names {name!r}, which is not a term of the formula. {nearest(name, terms)}")


def centred_columns(design: Design) -> np.ndarray:
    """Those whose predictor has an intercept to absorb a shift."""
    parts = {part: constant and not design.is_scale(part) for part, constant in design.intercepts.items()}
    return np.array([parts[regressor.part] for regressor in design.regressors], bool)


def column_groups(design: Design, options: Options) -> list[ColumnGroup]:
    """None under an elastic net, which shares an effect among columns that repeat each other."""
    if isinstance(options.penalty, ElasticNet):
        return []
    alike: dict[Kind, list[int]] = {}
    for position, kind in enumerate(kinds_of(design, options)):
        alike.setdefault(kind, []).append(position)
    groups = []
    for part, constant in design.intercepts.items():
        if sets := [np.array(columns) for kind, columns in alike.items() if kind.part == part]:
            scale = design.is_scale(part)
            groups.append(ColumnGroup(np.sort(np.concatenate(sets)), constant or scale, [] if scale else sets))
    return groups


def for_levels_of(response: Response, options: Options) -> Options:
    """With scores for just the splits that are left when declared levels at the ends have no rows."""
    if not isinstance(options.nonparallel, Mapping):
        return options
    n_splits = len(response.levels) - 1

    def trimmed(term: str, scores: Any) -> Any:
        if scores is not None and len(scores) == n_splits + len(response.left_out):
            scores = scores[response.first : response.first + n_splits]
        if scores is not None and len(scores) != n_splits:
            raise DataError(f"nonparallel gives {term!r} {len(scores)} scores, but there are {n_splits} splits.")
        return scores

    return replace(options, nonparallel={term: trimmed(term, scores) for term, scores in options.nonparallel.items()})


def _intercept_block(design: Design, layout: Layout, levels: list[str], options: Options) -> _Block:
    family = layout.family
    names = family.intercept_names(levels)
    if options.thresholds != "flexible":
        matrix, names = threshold_matrix(options.thresholds, names)
        return _Block(list(range(len(names))), names, matrix)
    parts = [MAIN, *family.other_predictors] if family.numeric else [MAIN] * len(names)
    places = [place for place, part in enumerate(parts) if design.intercepts.get(part, True)]
    return _Block(places, [names[place] for place in places])


def _slope_block(kind: Kind, layout: Layout, levels: list[str], intercepts: _Block) -> _Block:
    family, n_splits = layout.family, layout.n_locations
    if kind.part != MAIN:
        return _Block([n_splits if layout.scaled else 1 + family.other_predictors.index(kind.part)], [""])
    if not (family.ordinal and layout.per_split):
        prefixes = family.slope_names(levels, "")
        return _Block(list(range(len(prefixes))), prefixes)
    if not kind.per_split:
        return _Block([0], [""], np.ones((n_splits, 1)))
    if kind.scores is None:
        # The slopes follow any structure of the thresholds, or else the model would depend on where x is zero.
        return intercepts._replace(prefixes=[f"{name}: " for name in intercepts.prefixes])
    trend = np.column_stack([np.ones(n_splits), kind.scores])
    if len(set(kind.scores)) < 2:
        raise TooFewLevels(
            f"A trend needs two splits with different scores, but nonparallel gives {list(kind.scores)}."
        )
    if intercepts.ties is not None and not np.allclose(
        intercepts.ties @ np.linalg.pinv(intercepts.ties) @ trend, trend
    ):
        raise DataError(
            f"The scores {list(kind.scores)} of nonparallel do not have the structure of the thresholds, so the model "
            "would depend on where the term is zero. Use evenly spaced scores, or flexible thresholds."
        )
    return _Block([0, 1], ["", "trend: "], trend)


def _ties(layout: Layout, intercepts: _Block, slopes: list[_Block]) -> Ties | None:
    if all(block.ties is None for block in (intercepts, *slopes)):
        return None

    def square(block: _Block, size: int) -> np.ndarray:
        if block.ties is None:
            return np.eye(size)
        return np.pad(block.ties, [(0, size - length) for length in block.ties.shape])

    corner = square(intercepts, layout.n_intercepts)
    back = np.zeros_like(corner)
    back[intercepts.places] = np.linalg.pinv(corner[:, intercepts.places])
    return Ties(linalg.block_diag(corner, *(square(block, layout.slopes_per_column) for block in slopes)), back)


def _check_size(layout: Layout, n_columns: int, options: Options, tied: bool) -> None:
    """Without a Hessian, only a plain matrix of coefficients can be fitted."""
    size, penalty = layout.n_params(n_columns), options.penalty
    obstacles = {
        "solver='newton'": options.solver == "newton",
        f"penalty={penalty!r}": isinstance(penalty, Firth) or (penalty is not None and penalty.l1_ratio > 0),
        "this kind of model": tied
        or layout.slopes_per_column != layout.n_intercepts
        or layout.may_cross
        or layout.scaled
        or bool(layout.family.other_predictors),
    }
    for name in (name for name, holds in obstacles.items() if holds and size > MAX_PARAMETERS):
        raise DataError(
            f"The model has {size:,} parameters, over the limit of {MAX_PARAMETERS:,} for {name}. "
            "Use fewer columns or levels."
        )
