"""`NullModel`: the fit that a scan adds its candidates to, and what is computed once for all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core.backend import Array
from jaxglm.core.form import ModelForm
from jaxglm.core.information import inverse_among
from jaxglm.core.rows import Rows
from jaxglm.core.spec import ModelSpec
from jaxglm.core.structure import Structure
from jaxglm.engine.batch.member import member_problem
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.model import Model
from jaxglm.engine.placement import precision_scope
from jaxglm.engine.problem import Problem
from jaxglm.engine.programs import compiled
from jaxglm.engine.separation.reduction import Moves, is_reducible
from jaxglm.engine.structure import structure_of
from jaxglm.errors import DataError
from jaxglm.formula.design import Regressor
from jaxglm.formula.frame import ModelFrame

CANDIDATE = "(candidate)"
_SHORT_BLOCK, _LONG_BLOCK = 128, 1024


class RowTerms(NamedTuple):
    """What each row adds to the derivatives at the null fit, for a candidate whose value there is 1."""

    linear: np.ndarray  # (rows, 1 + parameters): the score, then the information shared with the null's parameters
    curvature: np.ndarray


class Widened(NamedTuple):
    """The model with further columns."""

    frame: ModelFrame
    structure: Structure
    names: list[str]  # of their coefficients

    @property
    def places(self) -> np.ndarray:
        return self.structure.reported[-len(self.names) :]


@dataclass(frozen=True)
class NullModel:
    """Under separation it is the model that remains in the limit, so candidates never meet that again."""

    fitted: FittedModel

    @property
    def model(self) -> Model:
        return self.fitted.model

    @property
    def problem(self) -> Problem:
        return self.fitted.problem

    @property
    def params(self) -> np.ndarray:
        return self.fitted.estimate.params

    @cached_property
    def used(self) -> np.ndarray:
        return self.problem.data.used_rows

    @cached_property
    def table_rows(self) -> np.ndarray:
        return self.problem.frame.table_rows()[self.used]

    @cached_property
    def weights(self) -> np.ndarray:
        return self.problem.data.weights_at(self.used).astype(float)

    @cached_property
    def possible(self) -> np.ndarray | None:
        return None if self.fitted.estimate.cone is None else self.fitted.maximised.data.rows.possible[:, self.used]

    @cached_property
    def rows(self) -> Rows:
        """The rows used, with standardised columns."""
        data = self.problem.data
        offset = np.zeros(len(self.used)) if data.rows.offset is None else data.rows.offset[self.used].astype(float)
        X, y = data.matrix.take(self.used).astype(float, copy=False), data.y[self.used]
        return Rows(X, y.astype(self.model.form.y_dtype(np.dtype(float))), self.weights, offset, self.possible)

    def widened(self, columns: list[str]) -> Widened:
        model = self.model
        regressors = [*model.design.regressors, *(Regressor(name, CANDIDATE) for name in columns)]
        frame = self.problem.frame.with_design(regressors=regressors)
        structure = structure_of(frame.design, model.response.model_levels, model.options)
        if structure.form.per_split != model.form.per_split:
            raise DataError("With nonparallel=True, scan needs a model that has at least one term.")
        return Widened(frame, structure, structure.names[len(model.names) :])

    @cached_property
    def wide(self) -> Widened:
        return self.widened([CANDIDATE])

    @cached_property
    def wide_spec(self) -> ModelSpec:
        model = self.model
        spec = self.wide.structure.spec(model.options.penalty, np.append(model.aliasing.aliased, False))
        free = np.append(self.fitted.maximised.spec.free, spec.free[len(self.params) :])
        return spec._replace(free=free).on_scale(np.append(model.standardiser.scale, 1))

    @property
    def has_one_slope(self) -> bool:
        return len(self.wide.names) == 1

    def problem_on(self, present: np.ndarray, wide: Widened | None = None, added: np.ndarray | None = None) -> Problem:
        """The model on some of its rows, perhaps with columns `added`, which are (columns, rows used)."""
        problem, model, rows = self.problem, self.model, self.used[present]
        frame = (problem if wide is None else wide).frame.subset(rows, problem.frequencies[present])
        X, aliased, options = problem.loaded.user_rows(rows), model.aliasing.aliased, model.options.for_refits
        if added is not None:
            X, aliased = np.column_stack([X, added[:, present].T]), np.pad(aliased, (0, len(added)))
        outcome, reference = model.response.outcome(problem.data.y[rows]), model.response.reference_for(options.needs)
        return member_problem(frame, outcome, X, options, aliased, reference)

    @cached_property
    def is_live(self) -> np.ndarray:
        """The rows whose response the covariates do not predict perfectly."""
        return np.ones(len(self.used), bool) if self.possible is None else self.possible.sum(axis=0) > 1

    @cached_property
    def ends(self) -> np.ndarray:
        """-1 for a row with the lowest response and 1 for the highest, where an infinite slope can fit it perfectly."""
        spec, y = self.model.spec, self.problem.data.y[self.used]
        family = spec.form.family
        is_special = family.has_dispersion or family.other_predictors or family.bounds
        if is_special or not (is_reducible(spec) and (moves := Moves.of(spec)).settle_whole_rows):
            return np.zeros(len(y), np.int8)
        cannot_rise, cannot_fall = moves.blocked.astype(np.int8)[:, moves.classes(y)]
        return cannot_fall - cannot_rise

    @cached_property
    def shift(self) -> np.ndarray:
        """What a candidate's slope of 1 adds to the predictors of a row where its value is 1, as (predictors, 1)."""
        unit, X = np.zeros(len(self.wide_spec.free)), np.zeros((len(self.wide_spec.centred), 1))
        unit[self.wide.places], X[-1] = 1, 1
        return np.asarray(self.model.form.predictors(self.wide_spec.expand(unit), Rows(X)))

    @cached_property
    def predictors(self) -> np.ndarray:
        return np.asarray(self.model.form.predictors(self.model.spec.expand(self.params), self.rows))

    def to_parameters(self, by_predictor: np.ndarray, X: Array) -> np.ndarray:
        """From each row's derivatives in its predictors to those in the null's coefficients: (parameters, rows)."""
        spec = self.model.spec
        found = spec.form.pullback(by_predictor, X)
        return found if spec.constraints is None else spec.constraints.matrix.T @ found

    def row_derivatives(self, y: Array, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """For one unit with the response `y`: the score in each predictor, and its change along `shift`."""
        z, possible = self.predictors[:, rows], None if self.possible is None else self.possible[:, rows]
        return self.per_row(_row_derivatives, z, np.broadcast_to(self.shift, z.shape), y, possible)

    @cached_property
    def terms(self) -> RowTerms:
        first, second = (self.weights * part for part in self.row_derivatives(self.rows.y, slice(None)))
        linear = np.vstack([self.shift.T @ first, self.to_parameters(-second, self.rows.X)])
        return RowTerms(np.ascontiguousarray(linear.T), -(self.shift.T @ second)[0])

    @cached_property
    def rough_terms(self) -> RowTerms:
        """In float32, for sums over short blocks."""
        return RowTerms(self.terms.linear.astype(np.float32), self.terms.curvature.astype(np.float32))

    @cached_property
    def score_and_information(self) -> tuple[np.ndarray, np.ndarray]:
        at = self.fitted.maximised.derivatives(self.params)
        return np.asarray(at.score), np.asarray(at.information)

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.asarray(inverse_among(self.score_and_information[1], self.fitted.maximised.spec.free))

    def efficient(self, linear: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From sums of `terms` to the efficient score, its variance, and the regression on the null's scores."""
        slopes = linear[..., 1:] @ self.inverse
        score = linear[..., 0] - slopes @ self.score_and_information[0]
        return score, curvature - (slopes * linear[..., 1:]).sum(axis=-1), slopes

    def per_row(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """`function(form, *arrays)` on the host, in blocks of two sizes. The rows are on every last axis."""
        program, n_rows = compiled(function, jax.local_devices(backend="cpu")[0], self.model.form), arrays[0].shape[-1]
        length, parts = _SHORT_BLOCK if n_rows <= 4 * _SHORT_BLOCK else _LONG_BLOCK, []
        with precision_scope():
            for start in range(0, n_rows, length):
                block = np.arange(start, start + length).clip(max=n_rows - 1)
                block = slice(start, start + length) if start + length <= n_rows else block
                parts.append(program(*(None if array is None else array[..., block] for array in arrays)))
            return jax.tree.map(lambda *blocks: np.concatenate(blocks, axis=-1)[..., :n_rows], *parts)


def _row_derivatives(form: ModelForm, z: Array, along: Array, y: Array, possible: Array | None) -> tuple[Array, Array]:
    found = jax.jvp(jax.grad(lambda z: form.relative_loglik(z, y, possible).sum()), (z,), (along,))
    return found if possible is None else jax.tree.map(jnp.nan_to_num, found)
