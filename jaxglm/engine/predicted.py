"""Linear predictors and fitted values, as (splits or levels, rows), with their limits under separation."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core.backend import Array
from jaxglm.core.form import ModelForm
from jaxglm.core.rows import Rows
from jaxglm.core.spec import ModelSpec
from jaxglm.core.standardiser import Standardiser
from jaxglm.engine.matrix import local_part, shares_of
from jaxglm.engine.model import Model
from jaxglm.engine.placement import Placement, precision_scope
from jaxglm.engine.problem import Problem
from jaxglm.engine.programs import compiled
from jaxglm.engine.separation import constraints
from jaxglm.engine.separation.recession import RecessionCone
from jaxglm.engine.single import Estimate
from jaxglm.engine.tiling import map_rows
from jaxglm.errors import DataError

#: In place of the first level to predict, this asks for the linear predictor.
LINK = None

_BLOCK_VALUES = 2**22
HUGE = 1e100

_FindSigns = Callable[[np.ndarray, np.ndarray, np.ndarray, bool], None]


def predicted(
    model: Model, estimate: Estimate, X: Array, offset: np.ndarray | None, first: int | None = 0
) -> np.ndarray:
    """The probabilities of the levels from `first` on, or a numeric response's mean, or for `LINK` z at every split.

    `X` is on the user's scale. A row with a missing value gets NaN.
    """
    form, cone = model.form, estimate.cone
    params = model.spec.expand(model.standardiser.to_user(model.spec, estimate.params))
    if cone is None and (shares := shares_of(X)):
        return np.hstack([_on_accelerator(model, params, X, offset, first, *share) for share in shares])
    X = np.asarray(X)
    z = linear_predictor(form, params, X, offset, model.design.columns)
    if cone is None:
        return from_link(form, z, model.placement, first)
    z, possible, undecided = in_limit(model.spec, model.standardiser, cone, X, z, first)
    values = from_link(form, z, model.placement, first, possible)
    return values if undecided is None else np.where(undecided[first:], np.nan, values)


def in_limit(
    spec: ModelSpec, standardiser: Standardiser, cone: RecessionCone, X: np.ndarray, z: np.ndarray, first: int | None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """What `from_link` needs: z, and where that is not enough, the possible levels and those that have no limit."""
    form, find_signs = spec.form, partial(_find_signs, spec, standardiser, cone, X)
    if first is LINK or (form.family.splits_stand_alone and not constraints.is_single_peaked(form)):
        z = _limit_of_link(find_signs, z)
        # Two infinite ends leave a level between them undefined, where two huge ones leave it empty.
        return z if first is LINK or form.family.numeric else z.clip(-HUGE, HUGE), None, None
    return z, *_survivors(form, find_signs, np.isfinite(z[0]))


@np.errstate(over="ignore", invalid="ignore")
def linear_predictor(
    form: ModelForm, params: np.ndarray, X: np.ndarray, offset: np.ndarray | None, columns: list[str]
) -> np.ndarray:
    """On the host. It is NaN in the rows where `X` is, and an infinite value in `X` is refused by its column's name."""
    z = np.asarray(form.linear_predictor(params, Rows(X=X.T, offset=offset)))
    if not np.isfinite(z).all():
        suspect = np.flatnonzero(~np.isfinite(z).all(axis=0))
        refuse_infinite(columns, X[suspect])
        z[:, suspect[np.isnan(X[suspect]).any(axis=1)]] = np.nan
    return z


def from_link(
    form: ModelForm, z: np.ndarray, placement: Placement, first: int | None = 0, possible: np.ndarray | None = None
) -> np.ndarray:
    """What `predicted` gives, from the linear predictor."""
    if first is LINK:
        return z
    values_per_row = 4 * (form.n_intercepts + 1) * (1 if possible is None else form.predictors_per_row)
    return map_rows(_from_link, (form, first), values_per_row, placement, z, possible)


def of_used_rows(problem: Problem, estimate: Estimate, first: int | None = 0) -> Iterator[tuple[slice, np.ndarray]]:
    """`predicted` for the rows used, in chunks that bound the memory. Each comes after its place among those rows."""
    model, data = problem.model, problem.data
    if estimate.cone is None and data.maps_in_place(model.form.n_intercepts + 1):
        values = data.per_row(_of_rows, (model.form, first), model.spec.expand(estimate.params))
        yield slice(None), values if data.fields.weights is None else values[:, data.used_rows]
        return
    used, offset = data.used_rows, data.rows.offset
    step = max(1, _BLOCK_VALUES // (data.matrix.n_columns + model.form.n_intercepts))
    for chunk in (slice(start, start + step) for start in range(0, len(used), step)):
        X = problem.loaded.user_rows(used[chunk])
        yield chunk, predicted(model, estimate, X, None if offset is None else offset[used[chunk]], first)


def refuse_infinite(columns: list[str], X: np.ndarray) -> None:
    if (infinite := np.isinf(X).any(axis=0)).any():
        raise DataError(f"{columns[infinite.argmax()]!r} holds an infinite value. Make it NaN or finite.")


def _from_link(form: ModelForm, first: int | None, z: Array, possible: Array | None) -> Array:
    return z if first is LINK else jnp.where(jnp.isnan(z).all(axis=0), jnp.nan, form.fitted(z, possible)[first:])


def _of_rows(form: ModelForm, first: int | None, params: Array, rows: Rows) -> Array:
    return _from_link(form, first, form.linear_predictor(params.astype(float), rows), None)


def _of_matrix(
    form: ModelForm, first: int | None, params: Array, X: Array, offset: Array | None
) -> tuple[Array, Array]:
    return _of_rows(form, first, params, Rows(X=X.T, offset=offset)), jnp.where(jnp.isinf(X).any(axis=0), jnp.inf, 0)


def _on_accelerator(
    model: Model, params: Array, X: Array, offset: np.ndarray | None, first: int | None, rows: slice, device: object
) -> np.ndarray:
    assert isinstance(X, jax.Array)
    part, start = local_part(X, rows, device)
    with precision_scope():
        program = compiled(_of_matrix, device, model.form, first)
        values, extremes = program(params, part, None if offset is None else offset[start : start + len(part)])
    refuse_infinite(model.design.columns, np.asarray(extremes)[None])
    return np.asarray(values)[:, rows.start - start : rows.stop - start]


def _limit_of_link(find_signs: _FindSigns, z: np.ndarray) -> np.ndarray:
    signs = np.full(z.shape, np.nan)
    for thorough, (target, loading) in itertools.product((False, True), zip(signs, np.eye(len(z)), strict=True)):
        find_signs(target, np.isfinite(z[0]), loading, thorough)
    return np.where(signs == 0, z, np.where(signs == 0, 1, signs) * np.inf)


def _find_signs(
    spec: ModelSpec,
    standardiser: Standardiser,
    cone: RecessionCone,
    X: np.ndarray,
    signs: np.ndarray,
    wanted: np.ndarray,
    loading: np.ndarray,
    thorough: bool,
) -> None:
    """In the `wanted` rows that are still NaN, fill in where `loading` times z goes in the limit."""
    rows, step = np.flatnonzero(wanted & np.isnan(signs)), max(1, _BLOCK_VALUES // len(spec.free))
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        block, loadings = standardiser.standardise(X[part].T), np.outer(loading, np.ones(len(part)))
        signs[part] = cone.signs(constraints.functionals(spec, loadings, block), thorough)


def _survivors(form: ModelForm, find_signs: _FindSigns, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels that no other outscores in the limit, and those of them whose probability has no single limit."""
    levels, ordinal = range(form.n_levels), constraints.is_single_peaked(form)
    pairs = list(itertools.pairwise(levels) if ordinal else itertools.combinations(levels, 2))
    scores = constraints.score_matrix(form)
    signs, possible = np.full((len(pairs), len(known)), np.nan), np.ones((len(levels), len(known)), bool)
    for thorough, ((j, k), sign) in itertools.product((False, True), zip(pairs, signs, strict=True)):
        find_signs(sign, known & (possible[j] | possible[k]), scores[j] - scores[k], thorough)
        # With ordered levels, all that lie beyond an outscored one are outscored too.
        possible[0 if ordinal else j : j + 1] &= sign != -1
        possible[k : None if ordinal else k + 1] &= sign != 1
    first, second = np.transpose(pairs)
    open_rows = (np.isnan(signs) & possible[first] & possible[second]).any(axis=0)
    return possible, possible & open_rows
