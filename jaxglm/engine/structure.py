"""From a design's terms and the options that name them to the core's `Structure`, which knows only columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxglm.core.penalties import ElasticNet, Firth
from jaxglm.core.structure import ColumnRole, Structure
from jaxglm.engine.options import Options
from jaxglm.engine.standardising import ColumnGroup
from jaxglm.errors import DataError, nearest
from jaxglm.formula.design import MAIN, Design
from jaxglm.formula.limits import MAX_PARAMETERS
from jaxglm.formula.response import Response


def structure_of(design: Design, levels: Sequence[str], options: Options) -> Structure:
    roles = roles_of(design, options)
    structure = Structure.of(options.family, levels, design.columns, roles, design.intercepts, options.thresholds)
    _check_size(structure, options)
    return structure


def roles_of(design: Design, options: Options) -> list[ColumnRole]:
    chosen = options.nonparallel
    if not isinstance(chosen, Mapping):
        roles = {part: ColumnRole(part, bool(chosen) and part == MAIN) for part in design.intercepts}
        return [roles[regressor.part] for regressor in design.regressors]
    scores = {term_named(design.terms, name, "nonparallel"): values for name, values in chosen.items()}
    return [
        ColumnRole(MAIN, True, scores[term]) if part == MAIN and term in scores else ColumnRole(part)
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


def column_groups(design: Design, options: Options) -> list[ColumnGroup]:
    """There are none under an elastic net, which shares an effect among columns that repeat each other."""
    if isinstance(options.penalty, ElasticNet):
        return []
    alike: dict[ColumnRole, list[int]] = {}
    for position, role in enumerate(roles_of(design, options)):
        alike.setdefault(role, []).append(position)
    groups = []
    for part, constant in design.intercepts.items():
        if sets := [np.array(columns) for role, columns in alike.items() if role.part == part]:
            scale = design.is_scale(part)
            groups.append(ColumnGroup(np.sort(np.concatenate(sets)), constant or scale, [] if scale else sets))
    return groups


def for_levels_of(response: Response, options: Options) -> Options:
    """With scores for just the splits that are left when declared levels at the ends have no rows."""
    if not isinstance(options.nonparallel, Mapping):
        return options
    n_splits = len(response.levels) - 1

    def trimmed(scores: tuple[float, ...] | None) -> tuple[float, ...] | None:
        is_for_all = scores is not None and len(scores) == n_splits + len(response.left_out)
        return scores[response.first : response.first + n_splits] if scores and is_for_all else scores

    return replace(options, nonparallel={term: trimmed(scores) for term, scores in options.nonparallel.items()})


def _check_size(structure: Structure, options: Options) -> None:
    """Without a Hessian, only a plain matrix of coefficients can be fitted."""
    size, penalty = structure.form.n_params(len(structure.roles)), options.penalty
    obstacles = {
        "solver='newton'": options.solver == "newton",
        f"penalty={penalty!r}": isinstance(penalty, Firth) or (penalty is not None and penalty.l1_ratio > 0),
        "this kind of model": structure.is_constrained or not structure.form.is_plain_matrix,
    }
    for name in (name for name, holds in obstacles.items() if holds and size > MAX_PARAMETERS):
        raise DataError(
            f"The model has {size:,} parameters, over the limit of {MAX_PARAMETERS:,} for {name}. "
            "Use fewer columns or levels."
        )
