"""One factor of a formula, such as `x`, `log(x)` or `C(group)`: the names that it uses, and its value."""

import ast
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.stateful_transforms import stateful_eval

from jaxglm.design.column import Column
from jaxglm.errors import DataError, Error


class AskedFactor(NamedTuple):
    """What `C(...)` in a formula evaluates to."""

    data: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True


# formulaic's own exp10 raises its argument to the tenth power.
FUNCTIONS: dict[str, Any] = {**TRANSFORMS, "C": AskedFactor, "sqrt": np.sqrt, "exp10": partial(np.power, 10.0)}
del FUNCTIONS["hashed"], FUNCTIONS["Q"]
ROW_WISE_NUMPY = {"where", "clip", "round"}


@dataclass(frozen=True)
class Expression:
    text: str
    is_name: bool

    @cached_property
    def _syntax(self) -> tuple[ast.expr, dict[str, str]]:
        """The tree, and the column behind each identifier that stands in for a name in backticks."""
        if self.is_name:
            return ast.Name(self.text), {}
        quoted: dict[str, str] = {}
        return ast.parse(sanitize_variable_names(self.text, {}, quoted, template="_q_{}"), mode="eval").body, quoted

    @property
    def tree(self) -> ast.expr:
        return self._syntax[0]

    def column_behind(self, identifier: str) -> str:
        return self._syntax[1].get(identifier, identifier)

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
                roles.setdefault(self.column_behind(node.id), set()).add(role)
        return roles

    def __getstate__(self) -> dict[str, Any]:
        return {"text": self.text, "is_name": self.is_name}

    @property
    def labels_of(self) -> str | None:
        """`x`, if this is `C(x, ...)`."""
        match self.tree:
            case ast.Call(ast.Name("C"), [ast.Name(name), *_]):
                return self.column_behind(name)
        return None

    def inputs(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        return {name: columns[name] for name, roles in self.names.items() if name in columns and "called" not in roles}

    def is_row_wise(self, captured: Mapping[str, Any]) -> bool:
        """Whether each row's value is known to depend on that row and on saved state alone."""

        def known(function: ast.expr) -> bool:
            match function:
                case ast.Name(name):
                    return name not in captured and name != "lag" and (name in FUNCTIONS or name == "abs")
                case ast.Attribute(ast.Name("np"), name) if "np" not in captured:
                    return name in ROW_WISE_NUMPY or isinstance(getattr(np, name, None), np.ufunc)
                case ast.Attribute(owner, name):
                    return name == "isin" or (isinstance(owner, ast.Name) and owner.id == "contr")
            return False

        called = {id(node.func) for node in self._nodes if isinstance(node, ast.Call)}
        return all(
            known(node.func) if isinstance(node, ast.Call) else id(node) in called or _is_library_attribute(node)
            for node in self._nodes
            if isinstance(node, ast.Call | ast.Attribute | ast.Subscript)
        )

    def evaluate(
        self, columns: Mapping[str, Column], captured: Mapping[str, Any], state: MutableMapping[str, Any]
    ) -> Any:
        """A `Column` for a bare name, and otherwise whatever the Python code gives. Transforms learn into `state`."""
        if self.is_name:
            return columns[self.text]
        if any(_is_caret_power(node) for node in self._nodes):
            raise DataError(f"In {self.text}, Python reads ^ as exclusive or. Write ** for a power.")
        used = self.inputs(columns).values()
        scope = {**FUNCTIONS, **captured, **{column.name: self._operand(column) for column in used}}
        try:
            with np.errstate(all="ignore"):
                return stateful_eval(self.text, scope, None, state, None)
        except (Error, MemoryError):
            raise
        except Exception as error:  # the user's own code may raise anything
            for column in used:
                column.refuse_numbers_as_text("Convert it to numbers.")
            raise DataError(f"Cannot evaluate {self.text}: {error}") from error

    def _operand(self, column: Column) -> pd.Series:
        """Floats, as integers would overflow and booleans would not add, except as labels or under logic."""
        root = self.tree
        as_labels = isinstance(root, ast.Call) and isinstance(root.func, ast.Name) and root.func.id == "C"
        under_logic = any(isinstance(node, ast.BitAnd | ast.BitOr | ast.BitXor | ast.Invert) for node in self._nodes)
        if column.is_number and not as_labels and not (under_logic and column.values.dtype == bool):
            return pd.Series(column.values.astype(np.float64))
        return column.series()


def _is_library_attribute(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in ("np", "contr")


def _is_caret_power(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor) and isinstance(node.right, ast.Constant)
