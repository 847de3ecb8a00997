"""A design without its rows, as plain values and back."""

from collections.abc import Mapping
from typing import Any

from formulaic.transforms import contrasts

from jaxglm.design.absent import ABSENT, absent_columns
from jaxglm.design.coding import Coding, LevelCoding, NumberCoding
from jaxglm.design.column import Column
from jaxglm.design.design import Design, Regressor
from jaxglm.design.encoder import Encoder
from jaxglm.design.expression import Expression
from jaxglm.design.formula import Block
from jaxglm.design.harmless import check_harmless
from jaxglm.errors import DataError

_CONTRASTS = {
    "treatment": contrasts.TreatmentContrasts,
    "SAS": contrasts.SASContrasts,
    "sum": contrasts.SumContrasts,
    "helmert": contrasts.HelmertContrasts,
    "diff": contrasts.DiffContrasts,
    "poly": contrasts.PolyContrasts,
    "custom": contrasts.CustomContrasts,
}


def stored_design(design: Design) -> dict[str, Any]:
    inputs = None if design.inputs is None else list(design.inputs)
    return {
        "formula": design.formula,
        "terms": design.terms,
        "columns": [list(regressor) for regressor in design.regressors],
        "intercepts": design.intercepts,
        "offset": design.offset and {"name": design.offset.name, "is_column": design.offset_name is not None},
        "inputs": inputs,
        "encoders": [_stored_encoder(encoder, inputs or []) for encoder in design.encoders],
        "matrix": {"width": design.n_given, "labels": design.labels, "picks": design.picks},
    }


def restored_design(stored: Mapping[str, Any], ordinal: bool) -> Design:
    offset, inputs, matrix = stored["offset"], stored["inputs"], stored["matrix"]
    return Design(
        ABSENT,
        ABSENT,
        [Regressor(*column) for column in stored["columns"]],
        stored["terms"],
        stored["intercepts"],
        offset and Column(offset["name"], ABSENT, ABSENT),
        offset_name=offset["name"] if offset and offset["is_column"] else None,
        ordinal=ordinal,
        formula=stored["formula"],
        encoders=tuple(_restored_encoder(encoder, inputs) for encoder in stored["encoders"]),
        inputs=absent_columns(inputs),
        labels=matrix["labels"],
        n_given=matrix["width"],
        picks=matrix["picks"],
    )


def _stored_encoder(encoder: Encoder, inputs: list[str]) -> dict[str, Any]:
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


def _restored_encoder(stored: Mapping[str, Any], inputs: list[str]) -> Encoder:
    factors = tuple(Expression(factor["text"], bool(factor["is_column"])) for factor in stored["factors"])
    for factor in factors:
        check_harmless(factor, [*inputs, *stored["constants"]])
    codings = {factor["text"]: _restored_coding(factor) for factor in stored["factors"]}
    blocks = tuple(
        Block(block["term"], tuple(map(tuple, block["factors"])), block["times"]) for block in stored["products"]
    )
    adopted = {call: learnt for factor in factors for call, learnt in factor.adopted_state(stored["learnt"]).items()}
    return Encoder(factors, stored["constants"], stored["learnt"] | adopted, codings, blocks, {})


def _stored_coding(coding: Coding) -> dict[str, Any]:
    if isinstance(coding, NumberCoding):
        return {"fields": list(coding.fields), "redundant": coding.redundant_field}
    kind = next((name for name, known in _CONTRASTS.items() if type(coding.contrasts) is known), None)
    if kind is None:
        raise DataError(f"A saved model cannot hold the contrasts of {coding.text}. Give them as a matrix.")
    settings = {
        name.removeprefix("contrast_"): value
        for name, value in vars(coding.contrasts).items()
        if value is not contrasts.UNSET
    }
    return {"levels": coding.levels, "contrasts": kind, "settings": settings}


def _restored_coding(stored: Mapping[str, Any]) -> Coding:
    if "fields" in stored:
        return NumberCoding(stored["text"], tuple(stored["fields"]), redundant_field=stored["redundant"])
    return LevelCoding(stored["text"], stored["levels"], _CONTRASTS[stored["contrasts"]](**stored["settings"]), True)
