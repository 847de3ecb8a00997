"""Parsing a formula, and refusing those that formula algebra would silently misread."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Operator, Term, Token
from formulaic.parser.types.ordered_set import OrderedSet

from jaxglm.errors import DataError, listing
from jaxglm.formula.expression import Expression
from jaxglm.formula.limits import check_term_count
from jaxglm.formula.names import identifier, name_behind, with_backticks, with_identifiers

#: A part of a formula's syntax tree: an operator with its arguments, or a word.
Node = ASTNode | Token

_PARSER = DefaultFormulaParser()
_ONE_CALL = re.compile(r"[\w.]+\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")


@dataclass(frozen=True)
class Block:
    """A run of columns that are products of factors. A reduced factor leaves out what the earlier terms span."""

    term: str
    factors: tuple[tuple[str, bool], ...]  # the text of each, and whether it is reduced
    multiplier: float


# Compared by identity, because formulaic holds a:b equal to b:a, and their columns differ in name and order.
@dataclass(frozen=True, eq=False)
class ParsedFormula:
    """A formula split into terms, such as `x:g`, and the factors that those multiply, such as `x` and `g`."""

    responses: tuple[Expression, ...]
    factors: tuple[Expression, ...]
    terms: tuple[Term, ...]  # without the intercept, and with identifiers in place of awkward names
    intercept: bool
    mentioned: tuple[str, ...]  # every bare name, even of a term that is subtracted

    @property
    def term_names(self) -> list[str]:
        return [_term_name(term) for term in self.terms]

    def rewritten(self, terms: Sequence[str], more: Sequence["ParsedFormula"] = ()) -> str:
        """Write the formula as text with these `terms`, which may come from `more` formulas too."""
        known = {_term_name(term): term for formula in (*more, self) for term in formula.terms}
        right = [
            ":".join(_spelt(_expression(f)) if not _is_literal(f) else f.expr for f in known[name].factors)
            for name in terms
        ]
        left = " + ".join(map(_spelt, self.responses))
        return f"{left} ~ {' + '.join(['0'] * (not self.intercept) + right or ['1'])}".strip()

    @property
    def term_factors(self) -> dict[str, frozenset[str]]:
        return {_term_name(term): frozenset(factor.expr for factor in term.factors) for term in self.terms}

    def blocks(self, intercept: bool, spanning: frozenset[str]) -> tuple[Block, ...]:
        """Return the full-rank coding of the terms, given the factors whose columns sum to a constant."""
        return _blocks(self, intercept, spanning)


def parse(formula: str, available: Sequence[Hashable]) -> ParsedFormula:
    """Parse a formula, in which a dot stands for the `available` columns."""
    if not isinstance(formula, str):
        raise DataError(f"formula must be text such as 'y ~ x', not a {type(formula).__name__}. See also fit_arrays.")
    return _parse(formula, tuple(map(str, available)) if "." in formula else ())


@lru_cache(256)
def _parse(formula: str, available: tuple[str, ...]) -> ParsedFormula:
    try:
        tree = _PARSER.get_ast(with_identifiers(formula), context={})
        nodes = [] if tree is None else list(_walk(tree))
        names = [node for node in nodes if isinstance(node, Token) and node.kind is Token.Kind.NAME]
        for node in names:
            node.token = identifier(name_behind(node.token))
        for node in (node for node in nodes if isinstance(node, ASTNode)):
            _refuse_misreading(node)
            _bound_growth(node)
        context = {
            "__formulaic_variables_available__": list(map(identifier, available)),
            "__formulaic_variables_used_lhs__": list(map(identifier, _response_names(tree))),
        }
        parsed: Any = _PARSER.get_terms_from_ast(tree, context=context)
    except (FormulaicError, SyntaxError) as error:
        cause = with_backticks(str(error).split("\n")[0])
        raise DataError(f"Cannot read {formula!r}: {cause} Put a name with spaces or signs in `backticks`.") from error
    left, right = getattr(parsed, "lhs", ()), getattr(parsed, "rhs", parsed)
    terms = tuple(sorted((term for term in right if term.degree), key=lambda term: term.degree))
    check_term_count(len(terms))
    factors = dict.fromkeys(_expression(factor) for term in terms for factor in term.factors if not _is_literal(factor))
    for texts in ([factor.text for factor in factors], map(_term_name, terms)):
        if repeated := [text for text, count in Counter(texts).items() if count > 1]:
            raise DataError(
                f"{listing(repeated)} is both a column's name and a term made of others. Rename the column."
            )
    return ParsedFormula(
        responses=tuple(_expression(term.factors[0]) for term in left),
        factors=tuple(factors),
        terms=terms,
        intercept=any(not term.degree for term in right),
        mentioned=tuple(name_behind(node.token) for node in names),
    )


def _response_names(tree: Node | None) -> list[str]:
    if not isinstance(tree, ASTNode) or _symbol(tree) != "~" or len(sides := list(tree.args)) != 2:
        return []
    return [name for node in _walk(sides[0]) if isinstance(node, Token) for name in _expression(node.to_factor()).names]


def _bound_growth(node: ASTNode) -> None:
    """Replace products and powers by ones that stop at the limit. formulaic lists all repeats, which can take hours."""
    if (symbol := node.operator.symbol) in ("*", ":", "^", "**"):
        bounded = partial(_product if symbol in ("*", ":") else _power, node.operator.to_terms)
        node.operator = Operator(symbol, arity=2, precedence=node.operator.precedence, to_terms=bounded)


def _product(multiply: Callable[..., OrderedSet[Term]], *sides: OrderedSet[Term]) -> OrderedSet[Term]:
    if len(sides[0]) * len(sides[1]) > 2**15:
        _multiplied(*sides)
    return multiply(*sides)


def _power(
    raised: Callable[..., OrderedSet[Term]], base: OrderedSet[Term], power: OrderedSet[Term]
) -> OrderedSet[Term]:
    exponent = next(iter(power)).factors[0]
    if not (_is_literal(exponent) and exponent.expr.isdecimal() and int(exponent.expr)):
        return raised(base, power)  # which explains the mistake
    terms = base
    for _ in range(min(int(exponent.expr), len(base)) - 1):
        terms = _multiplied(terms, base)
    return terms


def _multiplied(left: OrderedSet[Term], right: OrderedSet[Term]) -> OrderedSet[Term]:
    products: dict[Term, None] = {}
    for one, other in itertools.product(left, right):
        products[one * other] = None
        check_term_count(len(products))
    return OrderedSet(products)


def _walk(tree: Node) -> Iterator[Node]:
    pending = [tree]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(getattr(node, "args", ()))


def _symbol(node: Node) -> str | None:
    return node.operator.symbol if isinstance(node, ASTNode) else None


def _refuse_misreading(node: ASTNode) -> None:
    symbol, args = node.operator.symbol, list(node.args)
    if symbol == "|":
        raise DataError("A formula cannot have parts separated by '|'; random effects are not supported.")
    if symbol in ("^", "**") and not {"+", "*", ".", "/"} & set(map(_symbol, _walk(args[0]))):
        base = "x" if isinstance(args[0], ASTNode) else with_backticks(args[0].token)
        raise DataError(f"In a formula, {base}{symbol}{args[1]} is just {base}. Write I({base}**{args[1]}).")
    if symbol in ("*", ":") and not any(map(_symbol, args)) and args[0].token == args[1].token:
        base = with_backticks(args[0].token)
        raise DataError(f"In a formula, {base}{symbol}{base} is no square. Write I({base}**2).")
    if symbol == "~" and len(args) == 2:
        parts = list(_walk(args[0]))
        names = [part.token for part in parts if isinstance(part, Token) and part.kind is not Token.Kind.VALUE]
        if set(map(_symbol, parts)) - {"+", None} or 2 * len(set(names)) - 1 != len(parts):
            raise DataError(
                "Left of '~' put one response, or different columns of counts joined by '+'. "
                "Wrap arithmetic in I(), as in 'events + I(trials - events) ~ x'."
            )


def _spelt(factor: Expression) -> str:
    if factor.is_name:
        return with_backticks(identifier(factor.text))
    return factor.text if _ONE_CALL.fullmatch(with_identifiers(factor.text)) else f"{{{factor.text}}}"


def _term_name(term: Term) -> str:
    return ":".join(_expression(factor).text for factor in term.factors)


def _is_literal(factor: Factor) -> bool:
    return factor.eval_method is Factor.EvalMethod.LITERAL


def _expression(factor: Factor) -> Expression:
    is_name = factor.eval_method is Factor.EvalMethod.LOOKUP
    return Expression(name_behind(factor.expr) if is_name else with_backticks(factor.expr), is_name)


@lru_cache(256)
def _blocks(parsed: ParsedFormula, intercept: bool, spanning: frozenset[str]) -> tuple[Block, ...]:
    """Ask formulaic which factors to reduce, on a stand-in table, so that no real column is built yet."""
    stand_in: dict[str, object] = {}
    texts = {factor.expr: _expression(factor).text for term in parsed.terms for factor in term.factors}

    def looked_up(factor: Factor) -> Factor:
        if _is_literal(factor):
            return factor
        stand_in[factor.expr] = pd.Categorical([0, 1]) if texts[factor.expr] in spanning else [0.0, 1.0]
        return Factor(factor.expr, eval_method="lookup")

    constant = [Term([Factor("1", eval_method="literal")])] * intercept
    formula: Any = SimpleFormula(constant + [Term(map(looked_up, term.factors)) for term in parsed.terms])  # pyright: ignore[reportArgumentType]
    spec: Any = ModelSpec(formula, output="numpy").get_model_matrix(pd.DataFrame(stand_in, range(2))).model_spec
    return tuple(
        Block(
            ":".join(texts[factor.expr] for factor in term.factors),
            tuple((texts[part.factor.expr], part.reduced) for part in scoped.factors),
            scoped.scale,
        )
        for term, scoped_terms, _ in spec.structure
        for scoped in scoped_terms
        if scoped.factors
    )
