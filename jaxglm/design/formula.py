"""Parsing a formula, and refusing those that formula algebra would silently misread."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Term

from jaxglm.design.expression import Expression
from jaxglm.errors import DataError

_PARSER = DefaultFormulaParser()
_ONE_CALL = re.compile(r"[\w.]+\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")


@dataclass(frozen=True)
class Block:
    """Columns that are products of factors. A reduced factor leaves out what the earlier terms span."""

    term: str
    factors: tuple[tuple[str, bool], ...]  # the text of each, and whether it is reduced
    multiplier: float


# Compared by identity, because formulaic holds a:b equal to b:a, and their columns differ in name and order.
@dataclass(frozen=True, eq=False)
class ParsedFormula:
    responses: tuple[Expression, ...]
    factors: tuple[Expression, ...]
    terms: tuple[Term, ...]  # without the intercept
    intercept: bool
    mentioned: tuple[str, ...]  # every bare name, even of a term that is subtracted

    @property
    def term_names(self) -> list[str]:
        return [_term_name(term) for term in self.terms]

    def rewritten(self, terms: Sequence[str], more: Sequence["ParsedFormula"] = ()) -> str:
        """As text, with these `terms`, which may come from `more` formulas too."""
        known = {_term_name(term): term for formula in (*more, self) for term in formula.terms}
        right = [
            ":".join(_spelt(factor.expr, factor.eval_method.value) for factor in known[name].factors) for name in terms
        ]
        left = " + ".join(_spelt(part.text, "lookup" if part.is_name else "python") for part in self.responses)
        return f"{left} ~ {' + '.join(['0'] * (not self.intercept) + right or ['1'])}".strip()

    @property
    def term_factors(self) -> dict[str, frozenset[str]]:
        return {_term_name(term): frozenset(factor.expr for factor in term.factors) for term in self.terms}

    def blocks(self, intercept: bool, spanning: frozenset[str]) -> tuple[Block, ...]:
        """The full-rank coding of the terms, given the factors whose columns sum to a constant."""
        return _blocks(self, intercept, spanning)


def parse(formula: str, available: list[Any]) -> ParsedFormula:
    """`available` are the columns that a dot may stand for."""
    if not isinstance(formula, str):
        raise DataError(f"formula must be text such as 'y ~ x', not a {type(formula).__name__}. See also fit_arrays.")
    return _parse(formula, tuple(map(str, available)) if "." in formula else ())


@lru_cache(256)
def _parse(formula: str, available: tuple[str, ...]) -> ParsedFormula:
    context = {"__formulaic_variables_available__": available}
    try:
        tree = _PARSER.get_ast(formula, context=context)
        parsed: Any = Formula.from_spec(formula, context=context)
    except (FormulaicError, SyntaxError) as error:
        cause = str(error).split("\n")[0]
        raise DataError(f"Cannot read {formula!r}: {cause} Put a name with spaces or signs in `backticks`.") from error
    nodes = list(_walk(tree))
    for node in nodes:
        _refuse_misreading(node)
    left, right = getattr(parsed, "lhs", ()), getattr(parsed, "rhs", parsed)
    terms = tuple(term for term in right if term.degree)
    factors = {factor.expr: factor for term in terms for factor in term.factors if not _is_literal(factor)}
    return ParsedFormula(
        responses=tuple(_expression(term.factors[0]) for term in left),
        factors=tuple(map(_expression, factors.values())),
        terms=terms,
        intercept=len(terms) < len(right),
        mentioned=tuple(node.token for node in nodes if not isinstance(node, ASTNode) and node.kind.value == "name"),
    )


def _walk(tree: Any) -> Iterator[Any]:
    pending = [] if tree is None else [tree]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(getattr(node, "args", ()))


def _symbol(node: Any) -> str | None:
    return node.operator.symbol if isinstance(node, ASTNode) else None


def _refuse_misreading(node: Any) -> None:
    symbol = _symbol(node)
    if symbol == "|":
        raise DataError("A formula cannot have parts separated by '|'; random effects are not supported.")
    if symbol in ("^", "**") and not {"+", "*", ".", "/"} & set(map(_symbol, _walk(node.args[0]))):
        base = "x" if isinstance(node.args[0], ASTNode) else node.args[0]
        raise DataError(f"In a formula, {base}{symbol}{node.args[1]} is just {base}. Write I({base}**{node.args[1]}).")
    if symbol in ("*", ":") and not any(map(_symbol, node.args)) and node.args[0].token == node.args[1].token:
        raise DataError(f"In a formula, {node.args[0]}{symbol}{node.args[0]} is no square. Write I({node.args[0]}**2).")
    if symbol == "~" and len(node.args) == 2:
        parts = list(_walk(node.args[0]))
        names = [part.token for part in parts if not _symbol(part) and part.kind.value != "value"]
        if set(map(_symbol, parts)) - {"+", None} or 2 * len(set(names)) - 1 != len(parts):
            raise DataError(
                "Left of '~' put one response, or different columns of counts joined by '+'. "
                "Wrap arithmetic in I(), as in 'events + I(trials - events) ~ x'."
            )


def _spelt(text: str, method: str) -> str:
    if method == "lookup":
        return text if text.isidentifier() else f"`{text}`"
    return text if method == "literal" or _ONE_CALL.fullmatch(text) else f"{{{text}}}"


def _term_name(term: Term) -> str:
    return ":".join(factor.expr for factor in term.factors)


def _is_literal(factor: Factor) -> bool:
    return factor.eval_method is Factor.EvalMethod.LITERAL


def _expression(factor: Factor) -> Expression:
    return Expression(factor.expr, is_name=factor.eval_method is Factor.EvalMethod.LOOKUP)


@lru_cache(256)
def _blocks(parsed: ParsedFormula, intercept: bool, spanning: frozenset[str]) -> tuple[Block, ...]:
    """Ask formulaic which factors to reduce, on a stand-in table, so that no real column is built yet."""
    stand_in: dict[str, Any] = {}

    def looked_up(factor: Factor) -> Factor:
        if _is_literal(factor):
            return factor
        stand_in[factor.expr] = pd.Categorical([0, 1]) if factor.expr in spanning else [0.0, 1.0]
        return Factor(factor.expr, eval_method="lookup")

    constant = [Term([Factor("1", eval_method="literal")])] * intercept
    formula: Any = SimpleFormula(constant + [Term(map(looked_up, term.factors)) for term in parsed.terms])  # pyright: ignore[reportArgumentType]
    spec: Any = ModelSpec(formula, output="numpy").get_model_matrix(pd.DataFrame(stand_in, range(2))).model_spec
    return tuple(
        Block(_term_name(term), tuple((part.factor.expr, part.reduced) for part in scoped.factors), scoped.scale)
        for term, scoped_terms, _ in spec.structure
        for scoped in scoped_terms
        if scoped.factors
    )
