"""Finding what each name in a formula stands for: a column, one of the caller's variables, or a function."""

import builtins
import copy
import inspect
from collections.abc import Collection, Mapping

import pandas as pd
from formulaic.transforms import TRANSFORMS

from jaxglm.errors import DataError, nearest
from jaxglm.formula.column import Column
from jaxglm.formula.evaluation import Scope
from jaxglm.formula.expression import FUNCTIONS
from jaxglm.formula.formula import ParsedFormula
from jaxglm.formula.table import Table

_FROM_R = {
    "offset": "Pass offset= to fit instead, with the same values, as in offset=np.log(data['exposure']).",
    "factor": "Write C(column).",
    "as.factor": "Write C(column).",
    "cbind": "Write 'events + non_events ~ x'.",
    "Q": "Put the name in `backticks`.",
}


def gather(
    formulas: Collection[ParsedFormula],
    table: Table,
    scope: Scope,
    known: Mapping[str, Column] | None = None,
) -> tuple[dict[str, Column], dict[str, object]]:
    """Read the columns that formulas use, and copy whatever else they take from the caller's `scope`.

    Columns that are `known` are not read again.
    """
    columns: dict[str, Column] = {}
    captured: dict[str, object] = {}
    for expression in (part for formula in formulas for part in formula.responses + formula.factors):
        for name, roles in expression.names.items():
            if "called" in roles:
                if name in table.names and len(roles) > 1:
                    raise DataError(
                        f"In {expression.text}, {name!r} is both a column and a function. Rename the column."
                    )
                if _is_callers_function(name, scope):
                    captured[name] = scope[name]
                elif name not in FUNCTIONS and not hasattr(builtins, name):
                    raise DataError(f"There is no function {name!r}. {_FROM_R.get(name) or nearest(name, FUNCTIONS)}")
            elif name in columns:
                continue
            elif known and name in known:
                columns[name] = known[name]
            elif name in table.names:
                columns[name] = table.column(name)
            elif name in scope and "value" in roles and _has_length(scope[name], len(table.index)):
                columns[name] = table.beside(name, scope[name]).copy()
            elif name in scope and not expression.is_name:
                value = scope[name]
                if isinstance(value, pd.DataFrame):
                    raise DataError(f"{expression.text} reaches into the table {name!r}. Name the column by itself.")
                if value is not FUNCTIONS.get(name):
                    captured[name] = value if callable(value) or inspect.ismodule(value) else copy.deepcopy(value)
            elif expression.is_name or not (name in FUNCTIONS or name in ("int", "float", "str", "bool")):
                raise table.no_column(name)
    for name in (name for formula in formulas for name in formula.mentioned):
        if name not in columns and name not in table.names:
            raise table.no_column(name)
    return columns, captured


def _is_callers_function(name: str, scope: Scope) -> bool:
    """C and I are part of the formula language, whatever the caller has under those names."""
    value = scope.get(name)
    return name not in ("C", "I") and callable(value) and value not in (FUNCTIONS.get(name), TRANSFORMS.get(name))


def _has_length(value: object, n_rows: int) -> bool:
    return pd.api.types.is_list_like(value) and (
        len(value) == n_rows if isinstance(value, list | tuple) else getattr(value, "shape", None) == (n_rows,)
    )
