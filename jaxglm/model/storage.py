"""A `Fit` as a JSON file, without its rows."""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from jaxglm.core.families import BY_NAME, Family
from jaxglm.core.penalties import ElasticNet, Firth
from jaxglm.design.absent import ABSENT
from jaxglm.design.design import Design
from jaxglm.design.plain import from_plain, to_plain
from jaxglm.design.response import Response
from jaxglm.design.storage import restored_design, stored_design
from jaxglm.errors import DataError, Error
from jaxglm.model.basis import Basis
from jaxglm.model.estimate import Estimate
from jaxglm.model.model import Model, Totals
from jaxglm.model.options import Options
from jaxglm.model.result import Fit
from jaxglm.model.separation import Limit

VERSION = 2
_MATRICES = ("cov", "unseen")
_PENALTIES = {"Firth": Firth, "ElasticNet": ElasticNet}
_OPTIONS = ("nonparallel", "thresholds", "scale", "cov")


def write(path: str | os.PathLike[str], kind: str, content: Mapping[str, Any]) -> None:
    text = json.dumps({"format": "jaxglm", "version": VERSION, "kind": kind, **to_plain(content)}, allow_nan=False)
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid4().hex}.part")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], restorers: Mapping[str, Callable[[Any], Any]]) -> Any:
    content = Path(path).read_bytes()
    try:
        stored = json.loads(content, object_hook=from_plain)
        if not isinstance(stored, dict) or stored.get("format") != "jaxglm":
            raise DataError(f"{path} is not a model that jaxglm saved.")
        if stored["version"] > VERSION:
            raise DataError(
                f"{path} has format version {stored['version']}, but this jaxglm reads up to {VERSION}. Upgrade it."
            )
        return restorers[stored["kind"]](stored)
    except Error:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, SyntaxError, RecursionError) as error:
        raise DataError(
            f"{path} is truncated, damaged or not a saved model ({type(error).__name__}: {error})."
        ) from error


def stored_fit(fit: Fit) -> dict[str, Any]:
    model = fit._model
    return {**stored_setting(model.design, model.basis, model.options), **stored_estimate(fit)}


def restored_fit(stored: Mapping[str, Any]) -> Fit:
    return restored_estimate(stored, *restored_setting(stored))


def stored_setting(design: Design, basis: Basis, options: Options) -> dict[str, Any]:
    penalty = options.penalty and {"kind": type(options.penalty).__name__, **dataclasses.asdict(options.penalty)}
    chosen = {name: getattr(options, name) for name in _OPTIONS} | {
        "penalty": penalty,
        "dtype": np.dtype(options.dtype).name,
    }
    return {
        "family": _stored_family(options.family),
        "options": chosen,
        "design": stored_design(design),
        "basis": vars(basis),
    }


def restored_setting(stored: Mapping[str, Any]) -> tuple[Design, Basis, Options]:
    settings, chosen = dict(stored["family"]), stored["options"]
    family = dataclasses.replace(BY_NAME[settings.pop("name")], **settings)
    settings = dict(chosen["penalty"] or {})
    penalty = _PENALTIES[settings.pop("kind")](**settings) if settings else None
    options = Options(family, **{name: chosen[name] for name in _OPTIONS}, penalty=penalty, dtype=chosen["dtype"])
    return restored_design(stored["design"], family.ordinal), Basis(**stored["basis"]), options


def stored_response(response: Response) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(response).items()
        if name in ("name", "levels", "reference", "left_out", "first")
    }


def restored_response(stored: Mapping[str, Any]) -> Response:
    return Response(**stored, y=ABSENT)


def stored_estimate(fit: Fit) -> dict[str, Any]:
    """`params` and `cov` are for the standardised columns of the basis, in the order of `names`."""
    fit = fit._without_rows()
    model, limit, figures, places = fit._model, fit._estimate.limit, fit._figures(), fit._model.reported
    if not can_store(fit):
        raise DataError(
            "This fit is separated in a way that only its rows describe, and a saved model holds none. "
            "Refit with penalty=jg.Firth(), or pickle it."
        )
    return {
        "response": stored_response(model.response),
        "totals": model.totals._asdict(),
        "names": model.names,
        "withheld": None if model.withheld is None else model.withheld[places],
        "params": fit._estimate.params[places],
        "deviance": fit.deviance,
        "figures": figures
        | {name: figures[name][places][:, places] for name in _MATRICES if figures[name] is not None},
        "limit": limit and {"span": limit.cone.span[places], "edges": limit.cone.edges(), "precision": limit.precision},
        "path": None if fit.path is None else fit.path.to_dict("list"),
    }


def can_store(fit: Fit) -> bool:
    """A limit with more edges than dimensions would spell out the rows that lie closest to the other side."""
    limit = fit._estimate.limit
    return limit is None or len(limit.cone.edges()) <= limit.cone.span.shape[1]


def restored_estimate(stored: Mapping[str, Any], design: Design, basis: Basis, options: Options) -> Fit:
    model = Model.without_rows(
        design, basis, restored_response(stored["response"]), options, Totals(**stored["totals"])
    )
    if model.names != stored["names"]:
        raise ValueError("the coefficients are not those of the design")

    def spread(values: np.ndarray) -> np.ndarray:
        full = np.zeros((len(model.problem.free), *values.shape[1:]), values.dtype)
        full[model.reported] = values.reshape(len(model.reported), *values.shape[1:])
        return full

    figures, limit, withheld = dict(stored["figures"]), stored["limit"], stored["withheld"]
    figures |= {name: spread(spread(figures[name].T).T) for name in _MATRICES if figures.get(name) is not None}
    figures |= {name: np.float64(figures[name]) for name in ("loglik", "null_deviance", "null_loglik")}
    model = dataclasses.replace(model, withheld=None if withheld is None else spread(withheld))
    limit = limit and Limit.of_edges(spread(limit["span"]), limit["edges"], limit["precision"])
    estimate = Estimate(model.problem, spread(stored["params"]), None, -stored["deviance"] / 2, 0, limit)
    return Fit._of_figures(model, estimate, figures, stored["path"] and pd.DataFrame(stored["path"]))


def _stored_family(family: Family) -> dict[str, Any]:
    name = next((name for name, known in BY_NAME.items() if type(known) is type(family)), None)
    if name is None or not isinstance(getattr(family, "link", ""), str):
        raise DataError(
            "A saved model cannot hold a Custom family or your own Link, which are code. Pickle the fit instead."
        )
    return {"name": name, **dataclasses.asdict(family)}
