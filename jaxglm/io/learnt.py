"""What a formula's transforms learnt, as it comes from a file.

A transform that found its state missing would silently learn it again from the rows to be predicted.
"""

import ast
from collections.abc import Iterator, Sequence

import numpy as np
from formulaic.utils.code import format_expr, sanitize_variable_names

from jaxglm.formula.evaluation import State
from jaxglm.formula.expression import Expression
from jaxglm.formula.names import with_backticks
from jaxglm.io.checks import REAL, Stored, check_types, require

_AMOUNT = (*REAL, np.ndarray, None)
_SCALING = {"ddof": REAL, "center": _AMOUNT, "scale": _AMOUNT}
_SPLINE = {"lower_bound": REAL, "upper_bound": REAL, "knots": [REAL]}
_SCHEMAS = {
    **dict.fromkeys(("center", "scale", "standardize"), _SCALING),
    **dict.fromkeys(("cr", "cs", "cc"), _SPLINE | {"cyclic": bool, "constraints": (np.ndarray, None)}),
    "bs": _SPLINE,
    "poly": {"alpha": {str: REAL}, "norms2": {str: REAL}},
}


def restored_state(saved: Stored, factors: Sequence[Expression]) -> State:
    """Find and check the state of each transform that the factors call."""
    state = {}
    for name, call in _transforms(factors):
        text = ast.unparse(call)
        # Version 1 spells awkward column names as formulaic does.
        key = text if text in saved else format_expr(sanitize_variable_names(with_backticks(text), {}, {}))
        state[text] = learnt = saved[key]
        if name == "poly" and _argument(call, 2, "raw", False) is not False and learnt == {}:
            continue
        # A transform of several columns has a state for each.
        is_nested = learnt and all(isinstance(part, dict) for part in learnt.values()) and "alpha" not in learnt
        for part in learnt.values() if is_nested else [learnt]:
            _check_learnt(name, call, part, f"learnt.{key}")
    return state


def _transforms(factors: Sequence[Expression]) -> Iterator[tuple[str, ast.Call]]:
    for node in (node for factor in factors for node in ast.walk(factor.tree)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _SCHEMAS:
            yield node.func.id, node


def _check_learnt(name: str, call: ast.Call, learnt: Stored, where: str) -> None:
    check_types(learnt, _SCHEMAS[name], where)
    if name == "poly":
        degree, norms = _argument(call, 1, "degree", 1) or len(learnt["alpha"]), learnt["norms2"]
        holds = set(learnt["alpha"]) == set(range(degree)) and set(norms) == set(range(degree + 1))
    elif "knots" in learnt:
        knots, low, high = learnt["knots"], learnt["lower_bound"], learnt["upper_bound"]
        repeats = 1 + (_argument(call, 3, "degree", 3) or 0) if name == "bs" else 1
        holds = knots[:repeats] == [low] * repeats and knots[-repeats:] == [high] * repeats
    else:
        has_options = len(call.args) + len(call.keywords) > 1
        holds = has_options or (learnt["center"] is not None and (learnt["scale"] is None) == (name == "center"))
    require(holds, f"{where} does not suit that transform")


def _argument(call: ast.Call, place: int, name: str, default: int) -> int | None:
    """Return the value of a call's argument, or None if it is not written as a whole number."""
    given = [*call.args[place : place + 1], *(keyword.value for keyword in call.keywords if keyword.arg == name)]
    value = getattr(given[0], "value", None) if given else default
    return value if isinstance(value, int) else None
