"""The expressions that a saved model may hold: columns, constants, arithmetic and known transforms."""

import ast
from collections.abc import Collection

import numpy as np
from formulaic.transforms import contrasts

from jaxglm.errors import DataError
from jaxglm.formula.expression import FUNCTIONS, ROW_WISE_NUMPY, Expression
from jaxglm.formula.names import name_behind

_CALLABLE = (FUNCTIONS.keys() | {"abs"}) - {"np", "contr", "lag"}
#: The contrasts that a file may name, as `contr` does in a formula.
CONTRASTS = {
    "treatment": contrasts.TreatmentContrasts,
    "SAS": contrasts.SASContrasts,
    "sum": contrasts.SumContrasts,
    "helmert": contrasts.HelmertContrasts,
    "diff": contrasts.DiffContrasts,
    "poly": contrasts.PolyContrasts,
    "custom": contrasts.CustomContrasts,
}


def check_harmless(factor: Expression, names: Collection[str]) -> None:
    """Refuse an expression that could run code. `names` are those of the columns and the constants."""

    def known(function: ast.expr) -> bool:
        match function:
            case ast.Name(name):
                return name in _CALLABLE
            case ast.Attribute(ast.Name("np"), name):
                return name in ROW_WISE_NUMPY or isinstance(vars(np).get(name), np.ufunc)
            case ast.Attribute(ast.Name("contr"), name):
                return name in CONTRASTS
        return False

    def harmless(*nodes: ast.expr | None) -> bool:
        return all(map(is_value, nodes))

    def is_value(node: ast.expr | None) -> bool:
        match node:
            case ast.Constant() | ast.Attribute(ast.Name("np"), "pi" | "e" | "inf"):
                return True
            case ast.Name(name) if name_behind(name) in names:
                return True
            case ast.Name() | ast.Attribute():
                return known(node)
            case ast.BinOp(left, _, right):
                return harmless(left, right)
            case ast.UnaryOp(_, operand):
                return harmless(operand)
            case ast.Compare(left, _, others):
                return harmless(left, *others)
            case ast.List(parts) | ast.Tuple(parts):
                return harmless(*parts)
            case ast.Dict(keys, values):
                return harmless(*keys, *values)
            case ast.Call(ast.Attribute(owner, "isin"), arguments, []):
                return harmless(owner, *arguments)
            case ast.Call(function, arguments, keywords):
                return known(function) and harmless(*arguments, *(keyword.value for keyword in keywords))
        return False

    if not is_value(factor.tree):
        raise DataError(
            f"A saved model cannot hold {factor.text}, as loading it would run code. It may use only columns, "
            "constants, arithmetic and the built-in transforms. Compute the column first, and fit again."
        )
