"""Running the Python code of a factor, while watching what it learns and what it makes of missing values."""

import ast
import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache
from types import CodeType
from typing import NamedTuple, TypeGuard, cast

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from numpy.typing import ArrayLike

from jaxglm.formula.limits import check_columns
from jaxglm.formula.splines import bs

#: Whoever asks one of these about a value has decided what a missing one means.
GAP_TESTS = {"isna", "isnull", "notna", "notnull", "isnan", "isfinite"}
# These answer in a missing row from a given value or from other rows.
_FILLING = {"fillna", "ffill", "bfill", "where", "mask", "replace", "map", "shift", "transform", "combine_first"}
_BASES = (bs, *(TRANSFORMS[name] for name in ("cr", "cc", "poly")))

#: The variables and functions that a formula may name, besides the table's columns.
Scope = Mapping[str, object]
#: What each transform has learnt, such as the knots of a spline, under the text of its call.
State = dict[str, dict[str, object]]


class AskedFactor(NamedTuple):
    """The value of `C(...)` in a formula, which asks for its argument to be coded as categorical."""

    data: object
    contrasts: object = None
    levels: Iterable[Hashable] | None = None
    spans_intercept: bool = True


class Evaluation:
    """One run of some code on `n_rows` rows. Transforms learn into `state`, from the `rows` that are wanted."""

    def __init__(self, n_rows: int, state: State, rows: np.ndarray | None = None) -> None:
        self._n_rows, self._state, self._rows = n_rows, state, rows
        self._seeks_gaps = self._is_cut = False
        self._guessed = self._tested = self._undefined = np.zeros(n_rows, bool)

    def value(self, code: str, scope: Scope) -> object:
        """Run the code, and return its value in the rows that are wanted."""
        with np.errstate(all="ignore"):
            value = eval(_watched(code), {**scope, "__name__": __name__, "__watcher__": self})
        return value if self._is_cut else self._at(value, self._rows)

    def gaps(self, code: str, scope: Scope) -> np.ndarray:
        """Mark the rows whose result is missing, or rests on a guess such as that a missing x is not above 0.

        The log of a negative number is no gap, but a mistake that is reported later.
        """
        self._seeks_gaps = True
        return (self._missing(self.value(code, scope)) & ~self._undefined) | (self._guessed & ~self._tested)

    def compared(self, operand: object) -> object:
        """Note the rows in which the operand of a comparison is missing, as the answer there is a guess."""
        if self._seeks_gaps:
            self._guessed = self._guessed | self._missing(operand)
        return operand

    def call(
        self, text: str, is_outermost: bool, function: Callable[..., object], /, *args: object, **options: object
    ) -> object:
        """Make one of the code's calls, with the state that a transform needs."""
        if getattr(function, "__is_stateful_transform__", False) and function is not TRANSFORMS["lag"]:
            return self._transformed(text, is_outermost, function, *args, **options)
        if function is np.where and self._missing(args[0]).any():
            args = (pd.Series(self.compared(args[0])).fillna(False).astype(bool), *args[1:])
        result = function(*args, **options)
        if self._seeks_gaps and function is not AskedFactor:
            self._note(function, args, result)
        return result

    def _note(self, function: Callable[..., object], args: tuple[object, ...], result: object) -> None:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        # The methods under .str and .dt belong to an accessor of the column.
        missing = self._any_missing([getattr(owner, "_parent", owner), *args])
        if name in GAP_TESTS:
            self._tested = self._tested | missing
        elif name not in _FILLING and self._is_per_row(result) and result.dtype.kind in "biuUO":
            self._guessed = self._guessed | (missing & ~self._missing(result))
        elif isinstance(function, np.ufunc):
            self._undefined = self._undefined | (self._missing(result) & ~missing)

    def _transformed(
        self,
        text: str,
        is_outermost: bool,
        transform: Callable[..., object],
        /,
        x: object,
        *args: object,
        **options: object,
    ) -> object:
        if is_outermost and self._seeks_gaps:
            return x
        state = self._state.setdefault(text, {})
        if transform in _BASES:
            sizes = (*args[:1], options.get("df"), options.get("degree"))
            n_rows = self._n_rows if self._rows is None else len(self._rows)
            check_columns(n_rows, {text: max((int(n) for n in sizes if isinstance(n, numbers.Integral)), default=1)})
        if is_outermost:
            self._is_cut, x, args = True, self._at(x, self._rows), tuple(self._at(a, self._rows) for a in args)
        elif not state and (self._rows is not None or self._seeks_gaps):
            rows = np.flatnonzero(~self._missing(x)) if self._rows is None else self._rows
            transform(self._at(x, rows), *(self._at(arg, rows) for arg in args), **options, _state=state)
        return transform(x, *args, **options, _state=state)

    def _is_per_row(self, value: object) -> TypeGuard[np.ndarray]:
        return hasattr(value, "dtype") and getattr(value, "shape", ())[:1] == (self._n_rows,)

    def _any_missing(self, values: Iterable[object]) -> np.ndarray:
        return np.logical_or.reduce([np.zeros(self._n_rows, bool), *map(self._missing, values)])

    def _missing(self, value: object) -> np.ndarray:
        value = value.data if isinstance(value, AskedFactor) else value
        if isinstance(value, dict | pd.DataFrame):
            return self._any_missing(part for _, part in value.items())
        if not self._is_per_row(value):
            return np.zeros(self._n_rows, bool)
        missing = np.asarray(pd.isna(unwrapped(value)))
        return np.asarray(missing.any(axis=tuple(range(1, missing.ndim))))

    def _at(self, value: object, rows: np.ndarray | None) -> object:
        if rows is None:
            return value
        if isinstance(value, AskedFactor):
            return value._replace(data=self._at(value.data, rows))
        if isinstance(value, dict):
            return {field: self._at(part, rows) for field, part in value.items()}
        if isinstance(value, pd.DataFrame | pd.Series) and len(value) == self._n_rows:
            return value.iloc[rows]
        if isinstance(value, list) and len(value) == self._n_rows:
            return [value[row] for row in rows]
        return value[rows] if self._is_per_row(value) else value


def unwrapped(value: object) -> ArrayLike:
    """Take off the proxy that formulaic puts around what a transform returns."""
    return cast(ArrayLike, getattr(value, "__wrapped__", value))


@lru_cache(1024)
def _watched(code: str) -> CodeType:
    """Compile the code so that each call and each operand of a comparison passes through an `Evaluation`."""
    tree = ast.parse(code, mode="eval")

    def through(method: str, args: list[ast.expr], keywords: list[ast.keyword]) -> ast.Call:
        return ast.Call(ast.Attribute(ast.Name("__watcher__", ast.Load()), method, ast.Load()), args, keywords)

    class Watcher(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.Call:
            facts = [ast.Constant(ast.unparse(node)), ast.Constant(node is tree.body)]
            self.generic_visit(node)
            return through("call", [*facts, node.func, *node.args], node.keywords)

        def visit_Compare(self, node: ast.Compare) -> ast.Compare:
            self.generic_visit(node)
            left, *others = (through("compared", [operand], []) for operand in (node.left, *node.comparators))
            return ast.Compare(left, node.ops, list(others))

    return compile(ast.fix_missing_locations(Watcher().visit(tree)), "<formula>", "eval")
