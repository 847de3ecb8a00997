"""A `Design` as plain values and back."""

import re
from collections.abc import Hashable, Sequence

from formulaic.transforms import contrasts

from jaxglm.errors import DataError
from jaxglm.formula.coding import Coding, LevelCoding, NumberCoding
from jaxglm.formula.design import MAIN, Design, Regressor, regressors_of
from jaxglm.formula.encoder import Encoder
from jaxglm.formula.expression import Expression
from jaxglm.formula.formula import Block
from jaxglm.io.checks import REAL, Stored, check_distinct, check_types, require
from jaxglm.io.harmless import CONTRASTS, check_harmless
from jaxglm.io.learnt import restored_state

_ENCODER = {
    "factors": [{"text": str, "is_column": bool}],
    "constants": dict,
    "learnt": {str: dict},
    "products": [{"term": str, "factors": [[(str, bool)]], "times": REAL}],
}
_DESIGN = {
    "formula": (str, None),
    "terms": [str],
    "columns": [[str]],
    "intercepts": {str: bool},
    "offset": ({"name": str, "is_column": bool}, None),
    "inputs": ([str], None),
    "encoders": [_ENCODER],
    "matrix": {"width": int, "labels": ([Hashable], None), "picks": (tuple, None)},
}


def stored_design(design: Design) -> Stored:
    inputs = None if design.input_names is None else list(design.input_names)
    offset = {"name": design.offset_label, "is_column": design.offset_name is not None}
    offset |= {"is_exposure": True} if design.has_exposure else {}
    return {
        "formula": design.formula,
        "terms": design.terms,
        "columns": [list(regressor) for regressor in design.regressors],
        "intercepts": design.intercepts,
        "offset": None if design.offset_label is None else offset,
        "inputs": inputs,
        "encoders": [_stored_encoder(encoder, inputs or []) for encoder in design.encoders],
        "matrix": {"width": design.n_given, "labels": design.labels, "picks": design.picks},
    }


def restored_design(stored: Stored, ordinal: bool) -> Design:
    check_types(stored, _DESIGN, "design")
    offset, inputs, matrix = stored["offset"], stored["inputs"], stored["matrix"]
    design = Design(
        [Regressor(name, term, part) for name, term, part in stored["columns"]],
        stored["terms"],
        stored["intercepts"],
        offset_label=offset and offset["name"],
        offset_name=offset["name"] if offset and offset["is_column"] else None,
        has_exposure=bool(offset and offset.get("is_exposure")),
        ordinal=ordinal,
        formula=stored["formula"],
        encoders=tuple(_restored_encoder(encoder, inputs or []) for encoder in stored["encoders"]),
        input_names=None if inputs is None else tuple(inputs),
        labels=matrix["labels"],
        n_given=matrix["width"],
        picks=matrix["picks"],
    )
    _check_columns(design)
    return design


def _check_columns(design: Design) -> None:
    """Check that the encoders, or the picks from a given matrix, make just the columns that are listed."""
    regressors = design.regressors
    if design.input_names is None:
        picks = range(design.n_given) if design.picks is None else design.picks
        require(design.labels is None or len(design.labels) == design.n_given, "the labels do not suit the matrix")
        require(not design.encoders and all(0 <= pick < design.n_given for pick in picks), "the matrix is too narrow")
        made = [Regressor.within(one.part, f"x{j}", f"x{j}") for one, j in zip(regressors, picks, strict=True)]
    else:
        used = {name for encoder in design.encoders for factor in encoder.factors for name in factor.names}
        require(used.issuperset(design.input_names), "no factor uses one of the inputs")
        require(not design.ordinal or all(design.intercepts.values()), "an ordinal model lacks its thresholds")
        made = regressors_of(design.intercepts, design.encoders)
    require(made == regressors, "the columns are not those of the factors")
    require({one.term for one in regressors if one.part == MAIN} <= set(design.terms), "a column has no term")


def _stored_encoder(encoder: Encoder, inputs: Sequence[str]) -> Stored:
    used = {name for factor in encoder.factors for name in factor.names}
    for factor in encoder.factors:
        if any(callable(encoder.captured.get(name)) for name in factor.names):
            raise DataError(
                f"A saved model cannot hold {factor.text}, which uses your own function. Compute the column first."
            )
        # What depends on other rows needs them to predict, and is never a plain use of columns.
        check_harmless(factor, [] if factor.text in encoder.witnesses else [*inputs, *encoder.captured])
    return {
        "factors": [
            {"text": factor.text, "is_column": factor.is_name, **_stored_coding(encoder.codings[factor.text])}
            for factor in encoder.factors
        ],
        "constants": {name: value for name, value in encoder.captured.items() if name in used},
        "learnt": encoder.state,
        "products": [
            {"term": block.term, "factors": list(map(list, block.factors)), "times": block.multiplier}
            for block in encoder.blocks
        ],
    }


def _restored_encoder(stored: Stored, inputs: Sequence[str]) -> Encoder:
    factors = tuple(Expression(factor["text"], factor["is_column"]) for factor in stored["factors"])
    for factor in factors:
        check_harmless(factor, [*inputs, *stored["constants"]])
    codings = {factor["text"]: _restored_coding(factor) for factor in stored["factors"]}
    blocks = tuple(
        Block(block["term"], tuple(map(tuple, block["factors"])), block["times"]) for block in stored["products"]
    )
    for block in blocks:
        require(block.multiplier == 1 or re.search(r"(^|:)[\d.]+(:|$)", block.term), f"{block.term} has no multiplier")
    return Encoder(factors, stored["constants"], restored_state(stored["learnt"], factors), codings, blocks, {})


def _stored_coding(coding: Coding) -> Stored:
    if isinstance(coding, NumberCoding):
        return {"fields": list(coding.fields), "redundant": coding.redundant_field}
    kind = next((name for name, known in CONTRASTS.items() if type(coding.contrasts) is known), None)
    if kind is None:
        raise DataError(f"A saved model cannot hold the contrasts of {coding.text}. Give them as a matrix.")
    settings = {
        name.removeprefix("contrast_"): value
        for name, value in vars(coding.contrasts).items()
        if value is not contrasts.UNSET
    }
    return {"levels": coding.levels, "contrasts": kind, "settings": settings}


def _restored_coding(stored: Stored) -> Coding:
    text = stored["text"]
    if "fields" in stored:
        check_types(stored, {"fields": [(int, str, None)], "redundant": (int, str, None)}, text)
        name_format = "{name}" if stored["fields"] == [None] else "{name}[{field}]"
        return NumberCoding(text, tuple(stored["fields"]), name_format, redundant_field=stored["redundant"])
    check_types(stored, {"levels": [Hashable], "contrasts": tuple(CONTRASTS), "settings": dict}, text)
    check_distinct(stored["levels"], f"the levels of {text}")
    coding = LevelCoding(text, stored["levels"], CONTRASTS[stored["contrasts"]](**stored["settings"]), True)
    coding.indicated(True)  # builds the contrasts, which refuses those that do not suit the levels
    return coding
