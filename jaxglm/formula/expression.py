"""One factor of a formula, such as `x`, `log(x)` or `C(group)`: the names that it uses, and its value."""

import ast
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from jaxglm.errors import DataError, Error
from jaxglm.formula.column import Column
from jaxglm.formula.evaluation import GAP_TESTS, AskedFactor, Evaluation, Scope, State
from jaxglm.formula.names import identifier, name_behind, with_identifiers
from jaxglm.formula.splines import bs

Result = TypeVar("Result")

# formulaic's own exp10 raises its argument to the tenth power.
FUNCTIONS: dict[str, object] = {
    **TRANSFORMS,
    "C": AskedFactor,
    "sqrt": np.sqrt,
    "exp10": partial(np.power, 10.0),
    "bs": bs,
}
del FUNCTIONS["hashed"], FUNCTIONS["Q"]
ROW_WISE_NUMPY = {"where", "clip", "round"}
# The row-wise parts of NumPy whose result need not be missing just where an input is.
_GAP_AWARE = {*GAP_TESTS, "where", "fmax", "fmin", "nan"}
# Syntax that takes a column as a whole.
_WHOLE = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.ListComp, ast.GeneratorExp, ast.IfExp, ast.BoolOp, ast.JoinedStr)


@dataclass(frozen=True)
class Expression:
    """The text of a factor, which is either a column's name or Python code."""

    text: str
    is_name: bool

    @cached_property
    def _code(self) -> str:
        return identifier(self.text) if self.is_name else with_identifiers(self.text)

    @cached_property
    def tree(self) -> ast.expr:
        return ast.Name(self._code) if self.is_name else ast.parse(self._code, mode="eval").body

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    @cached_property
    def names(self) -> dict[str, set[str]]:
        """Each free name, with its roles: "called", "option" (within a keyword argument) or "value"."""
        called = {id(node.func) for node in self._nodes if isinstance(node, ast.Call)}
        options = {id(part) for node in self._nodes if isinstance(node, ast.keyword) for part in ast.walk(node)}
        bound = {node.arg for node in self._nodes if isinstance(node, ast.arg)}
        found = [node for node in self._nodes if isinstance(node, ast.Name)]
        bound |= {node.id for node in found if isinstance(getattr(node, "ctx", None), ast.Store)}
        roles: dict[str, set[str]] = {}
        for node in found:
            if node.id not in bound:
                role = "called" if id(node) in called else "option" if id(node) in options else "value"
                roles.setdefault(name_behind(node.id), set()).add(role)
        return roles

    def __getstate__(self) -> dict[str, object]:
        return {"text": self.text, "is_name": self.is_name}

    @property
    def labels_of(self) -> str | None:
        """The column `x` if this is `C(x, ...)`, and otherwise None."""
        match self.tree:
            case ast.Call(ast.Name("C"), [ast.Name(name), *_]):
                return name_behind(name)
        return None

    def inputs(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        return {name: columns[name] for name, roles in self.names.items() if name in columns and "called" not in roles}

    def is_row_wise(self, captured: Scope) -> bool:
        """Tell whether each row's value is known to depend on that row and on saved state alone."""

        def known(function: ast.expr) -> bool:
            match function:
                case ast.Name(name):
                    return name not in captured and name != "lag" and (name in FUNCTIONS or name == "abs")
                case ast.Attribute(ast.Name("np"), name) if "np" not in captured:
                    return name in ROW_WISE_NUMPY or _is_elementwise(getattr(np, name, None))
                case ast.Attribute(owner, name):
                    return name == "isin" or (isinstance(owner, ast.Name) and owner.id == "contr")
            return False

        called = {id(node.func) for node in self._nodes if isinstance(node, ast.Call)}

        def is_column(node: ast.AST) -> bool:
            if not isinstance(node, ast.Name) or id(node) in called or name_behind(node.id) in captured:
                return False
            return node.id not in ("np", "contr") and not inspect.isclass(FUNCTIONS.get(node.id))

        wholes = (part for node in self._nodes for whole in _taken_whole(node) for part in ast.walk(whole))
        return not any(map(is_column, wholes)) and all(
            known(node.func) if isinstance(node, ast.Call) else id(node) in called or _is_library_attribute(node)
            for node in self._nodes
            if isinstance(node, ast.Call | ast.Attribute | ast.Subscript)
        )

    def evaluate(
        self,
        columns: Mapping[str, Column],
        captured: Scope,
        state: State,
        rows: np.ndarray | None = None,
    ) -> object:
        """Return the value in these `rows`: a `Column` for a bare name, and otherwise whatever the Python code gives.

        The code sees all the rows, but transforms learn into `state` from these alone.
        """
        if self.is_name:
            return columns[self.text].take(rows)
        inputs = self.inputs(columns)
        if rows is not None and self.is_row_wise(captured):
            inputs, rows = {name: column.take(rows) for name, column in inputs.items()}, None
        n_rows = len(next(iter(inputs.values())).missing) if inputs else 0
        return self._run(Evaluation(n_rows, state, rows).value, inputs, captured)

    def gaps(self, columns: Mapping[str, Column], captured: Scope, state: State) -> list[Column]:
        """Return columns that between them are missing just where this factor is."""
        inputs = self.inputs(columns)
        is_aware = any(isinstance(node, ast.Attribute) and node.attr in _GAP_AWARE for node in self._nodes)
        if self.is_name or not inputs or (not is_aware and self.is_row_wise(captured)):
            return list(inputs.values())
        missing = self._run(Evaluation(len(next(iter(inputs.values())).missing), dict(state)).gaps, inputs, captured)
        return [Column(self.text, missing, missing)]

    def _run(self, run: Callable[[str, Scope], Result], inputs: Mapping[str, Column], captured: Scope) -> Result:
        if any(_is_caret_power(node) for node in self._nodes):
            raise DataError(f"In {self.text}, Python reads ^ as exclusive or. Write ** for a power.")
        values = {**captured, **{name: self._operand(column) for name, column in inputs.items()}}
        try:
            return run(self._code, FUNCTIONS | {identifier(name): value for name, value in values.items()})
        except (Error, MemoryError, Warning):
            raise
        except Exception as error:  # the user's own code may raise anything
            for column in inputs.values():
                column.refuse_numbers_as_text("Convert it to numbers.")
            raise DataError(f"Cannot evaluate {self.text}: {error}") from error

    def _operand(self, column: Column) -> pd.Series:
        """Hand numbers to the code as floats, as integers overflow and booleans do not add, unless meaning is lost."""
        root = self.tree
        as_labels = isinstance(root, ast.Call) and isinstance(root.func, ast.Name) and root.func.id == "C"
        if not column.is_number or as_labels:
            return column.series()
        if column.values.dtype == bool and self._has(ast.BitAnd, ast.BitOr, ast.BitXor, ast.Invert):
            return column.series()
        if not self._has(ast.Mult, ast.Pow, ast.Add, ast.Sub) and column.exceeds_floats():
            return column.series()
        values = column.values.astype(np.float64)
        values[column.missing] = np.nan
        return pd.Series(values, copy=False)

    def _has(self, *kinds: type[ast.AST]) -> bool:
        return any(isinstance(node, kinds) for node in self._nodes)


def _is_elementwise(function: object) -> bool:
    return isinstance(function, np.ufunc) and function.signature is None


def _taken_whole(node: ast.AST) -> list[ast.AST]:
    """List the parts of a node in which a column would be more than a value for each row."""
    match node:
        case ast.BinOp(_, ast.MatMult()) | ast.Compare(_, [ast.In() | ast.NotIn()]):
            return [node]
        case ast.Call(ast.Attribute(_, "isin"), args, keywords) | ast.Call(
            ast.Attribute(_, "where"), [_] as args, keywords
        ):
            return [*args, *keywords]
        case ast.Call(ast.Name(), args, keywords):
            return [*args[1:], *keywords]
    return [node] if isinstance(node, _WHOLE) else []


def _is_library_attribute(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in ("np", "contr")


def _is_caret_power(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor) and isinstance(node.right, ast.Constant)
