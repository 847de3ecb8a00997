"""A `FittedModel` as plain values and back."""

import dataclasses
from collections.abc import Hashable

import numpy as np
import pandas as pd

from jaxglm.core.families import BY_NAME, Family, Matched, Tweedie
from jaxglm.core.limits import vanished
from jaxglm.core.penalties import ElasticNet, Firth
from jaxglm.core.standardiser import Standardiser
from jaxglm.engine.aliasing import Aliasing
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.model import Model, Totals
from jaxglm.engine.options import Options
from jaxglm.engine.separation.recession import RecessionCone
from jaxglm.engine.single import Estimate
from jaxglm.engine.statistics import Statistics
from jaxglm.errors import DataError
from jaxglm.formula.design import MAIN, Design
from jaxglm.formula.limits import MAX_PARAMETERS
from jaxglm.formula.response import Response
from jaxglm.io.checks import (
    REAL,
    Stored,
    check_agree,
    check_covariance,
    check_distinct,
    check_types,
    checked_array,
    require,
)
from jaxglm.io.design import restored_design, stored_design

_PENALTIES = {"Firth": Firth, "ElasticNet": ElasticNet}
_FAMILIES = BY_NAME | {"tweedie": Tweedie(1.5), "matched": Matched()}
#: A file holds these settings of a family only where they differ from the default. Version 1 had none of them.
_OPTIONAL_SETTINGS = {"quasi": bool, "precision_weighted": bool, "size": REAL}
_MATRICES = ("cov", "unseen")
_OPTIONS = {
    "nonparallel": (dict, True, None),
    "thresholds": str,
    "scale": (str, None),
    "cov": ("observed", "expected", "sandwich", "cluster"),
    "penalty": ({"kind": tuple(_PENALTIES)}, None),
    "dtype": ("float64", "float32"),
}
_RESPONSE = {"name": str, "levels": [Hashable], "reference": int, "left_out": [Hashable], "first": int}
_ESTIMATE = {
    "totals": {"nobs": REAL, "weight": REAL, "has_sampling": bool}
    | dict.fromkeys(("n_dropped", "n_weighted_rows", "n_clusters"), (int, None)),
    "names": [str],
    "deviance": REAL,
    "figures": {"cov": object, "loglik": REAL, "null_deviance": REAL, "null_loglik": REAL, "n_crossing": int},
    "limit": ({"span": np.ndarray, "edges": np.ndarray, "precision": float}, None),
    "path": ({str: [(str, *REAL)]}, None),
}


def stored_fit(fitted: FittedModel) -> Stored:
    model = fitted.model
    return {**stored_setting(model.design, model.aliasing, model.options), **stored_estimate(fitted)}


def restored_fit(stored: Stored) -> FittedModel:
    return restored_estimate(stored, *restored_setting(stored))


def stored_setting(design: Design, aliasing: Aliasing, options: Options) -> Stored:
    """Store what the members of a batch share."""
    penalty = options.penalty and {"kind": type(options.penalty).__name__, **dataclasses.asdict(options.penalty)}
    chosen = {name: getattr(options, name) for name in _OPTIONS}
    formulas = {"formulas": dict(options.formulas)} if options.formulas else {}
    return {
        "family": _stored_family(options.family),
        "options": chosen | {"penalty": penalty, "dtype": np.dtype(options.dtype).name} | formulas,
        "design": stored_design(design),
        "basis": stored_aliasing(aliasing),
    }


def restored_setting(stored: Stored) -> tuple[Design, Aliasing, Options]:
    check_types(stored, {"family": dict, "options": _OPTIONS}, "file")
    chosen = {name: stored["options"][name] for name in _OPTIONS} | {"formulas": stored["options"].get("formulas")}
    check_types(chosen, {"formulas": ({str: str}, None)}, "options")
    if penalty := dict(chosen["penalty"] or {}):
        kind = _PENALTIES[penalty.pop("kind")]
        check_types(penalty, {field.name: REAL for field in dataclasses.fields(kind)}, "penalty")
        chosen["penalty"] = kind(**penalty)
    cov = chosen.pop("cov")
    options = Options.of_fit(_restored_family(stored["family"]), chosen)
    design = restored_design(stored["design"], options.family.ordinal)
    require(list(design.intercepts) == [MAIN, *options.other_formulas], "the formulas do not match")
    aliasing = restored_aliasing(stored["basis"], design)
    return design, aliasing, dataclasses.replace(options, cov=cov, cov_is_default=False)


def stored_aliasing(aliasing: Aliasing) -> Stored:
    centre, scale, mixing = aliasing.standardiser
    return {
        "centre": centre,
        "scale": scale,
        "aliased": aliasing.aliased,
        "mixing": mixing,
        "relations": aliasing.relations,
    }


def restored_aliasing(stored: Stored, design: Design) -> Aliasing:
    size, mixing, relations = len(design.regressors), stored["mixing"], stored["relations"]
    centre, scale = (checked_array(stored[name], [size], f"basis.{name}", finite=True) for name in ("centre", "scale"))
    aliased = checked_array(stored["aliased"], [size], "basis.aliased", "b")
    require((scale > 0).all(), "basis.scale is not positive")
    uncentred = [design.is_scale(one.part) or not design.intercepts[one.part] for one in design.regressors]
    require(not centre[np.array(uncentred, bool)].any(), "a column is centred that has no intercept")
    if mixing is not None:
        checked_array(mixing, [size, size], "basis.mixing", finite=True)
    if relations is not None:
        checked_array(relations, [1 + size, int(aliased.sum())], "basis.relations", finite=True)
    return Aliasing(aliased, Standardiser(centre, scale, mixing), relations)


def stored_response(response: Response) -> Stored:
    return {name: getattr(response, name) for name in _RESPONSE}


def restored_response(stored: Stored, family: Family) -> Response:
    check_types(stored, _RESPONSE, "response")
    response = Response(**stored)
    check_distinct(response.levels + response.left_out, "the levels of the response")
    n_levels = len(response.levels)
    require(n_levels == (0 if family.numeric else family.fixed_levels or max(n_levels, 2)), "a level is missing")
    require(0 <= response.reference < (n_levels if family.slopes_per_level else 1), "the reference is no level")
    require(0 <= response.first <= len(response.left_out), "response.first is out of range")
    return response


def can_store(fitted: FittedModel) -> bool:
    """Tell whether a fit can be saved. A cone with more facets than dimensions would spell out some of the rows."""
    limit = fitted.estimate.cone
    return limit is None or len(limit.cone.facets()) <= limit.cone.span.shape[1]


def stored_estimate(fitted: FittedModel) -> Stored:
    """Store one fit's numbers. `params` and `cov` are for the standardised columns, in the order of `names`."""
    fitted = fitted.without_rows()
    if not can_store(fitted):
        raise DataError(
            "This fit is separated in a way that only its rows describe, and a saved model holds none. "
            "Refit with penalty=jg.Firth(), or pickle it."
        )
    model, limit, places = fitted.model, fitted.estimate.cone, fitted.model.reported
    figures = {field.name: getattr(fitted.statistics, field.name) for field in dataclasses.fields(Statistics)}
    figures |= {name: figures[name][places][:, places] for name in _MATRICES if figures[name] is not None}
    return {
        "response": stored_response(model.response),
        "totals": model.totals._asdict(),
        "names": model.names,
        "withheld": None if model.not_estimable is None else model.not_estimable[places],
        "params": fitted.estimate.params[places],
        "deviance": -2 * fitted.estimate.loglik,
        "figures": figures,
        "limit": limit
        and {"span": limit.cone.span[places], "edges": limit.cone.facets(), "precision": limit.precision},
        "path": None if fitted.path is None else fitted.path.to_dict("list"),
    }


def restored_estimate(stored: Stored, design: Design, aliasing: Aliasing, options: Options) -> FittedModel:
    check_types(stored, _ESTIMATE, "file")
    response = restored_response(stored["response"], options.family)
    model = Model(design, response, aliasing, options, _restored_totals(stored["totals"], options))
    require(model.names == stored["names"], "the coefficients are not those of the design and the levels")
    size = len(model.names)
    if stored["withheld"] is not None:
        not_estimable = _spread(model, checked_array(stored["withheld"], [size], "withheld", "b"))
        model = dataclasses.replace(model, not_estimable=not_estimable)
    params = _spread(model, checked_array(stored["params"], [size], "params", finite=True))
    estimate = Estimate.at(params, -stored["deviance"] / 2, stored["limit"] and _restored_cone(stored["limit"], model))
    statistics = _restored_statistics(stored["figures"], model, stored["deviance"])
    may_lack_cov = model.spec.shrinkage is not None or estimate.cone is not None or len(params) > MAX_PARAMETERS
    require(statistics.cov is not None or may_lack_cov, "the covariance is missing")
    _check_coefficients(model, estimate, statistics.coef)
    path = None if stored["path"] is None else pd.DataFrame(stored["path"])
    return FittedModel(model, estimate, statistics, path=path)


def _restored_totals(stored: Stored, options: Options) -> Totals:
    totals = Totals(**stored)
    require(totals.nobs > 0 and not any(total is not None and total < 0 for total in totals), "a total is negative")
    require(totals.n_clusters is None or options.cov == "cluster", "the covariance ignores the clusters")
    if totals.has_sampling:
        require(
            options.is_robust or options.family.has_precision_weights, "the covariance ignores the sampling weights"
        )
    else:
        check_agree(totals.weight, totals.nobs, "the total weight is not the number of observations")
    return totals


def _restored_cone(stored: Stored, model: Model) -> RecessionCone:
    n_facets, n_directions = stored["edges"].shape
    span = checked_array(stored["span"], [len(model.names), n_directions], "limit.span", finite=True)
    facets = checked_array(stored["edges"], [n_facets, n_directions], "limit.edges", finite=True)
    check_agree(span.T @ span, np.eye(n_directions), "limit.span is not orthonormal")
    require(n_facets and facets.any(axis=1).all(), "limit.edges lacks a direction")
    require(0 < stored["precision"] < 1e-2, "limit.precision is out of range")
    return RecessionCone.of_facets(_spread(model, span), facets, stored["precision"])


def _restored_statistics(stored: Stored, model: Model, deviance: float) -> Statistics:
    figures, size, family, totals = dict(stored), len(model.names), model.form.family, model.totals
    checked_array(figures["coef"], [size], "figures.coef")
    for name in (name for name in _MATRICES if figures.get(name) is not None):
        matrix = checked_array(figures[name], [size, size], f"figures.{name}")
        figures[name] = _spread(model, _spread(model, matrix.T).T)
    if figures["cov"] is not None:
        check_covariance(figures["cov"], "figures.cov")
    if "dispersion" not in figures:  # version 1, in which only the Gaussian family has one
        df = model.nobs - model.n_params
        variance = max(deviance, 0) * model.nobs / totals.weight / df if df > 0 else np.nan
        figures["dispersion"] = variance if family.has_dispersion else 1
    later = {"dispersion": REAL, "pearson": (*REAL, None), "on_boundary": bool}
    check_types({"pearson": None, "on_boundary": False} | figures, later, "figures")
    require(family.bounds or not figures.get("on_boundary"), "the family has no boundary")
    figures |= {name: np.float64(figures[name]) for name in ("loglik", "null_deviance", "null_loglik", "dispersion")}
    statistics = Statistics(**figures)
    require(statistics.n_crossing == 0 or (statistics.n_crossing > 0 and model.form.may_cross), "no curves can cross")
    relative = -np.array([deviance, statistics.null_deviance]) / 2
    reported = np.array([statistics.loglik, statistics.null_loglik])
    total = np.asarray(totals.nobs if family.has_precision_weights else totals.weight)
    with np.errstate(all="ignore"):
        saturated = statistics.loglik - family.full_loglik(relative[0], 0, total) if family.numeric else 0
        full = family.full_loglik(relative, saturated, total)
    check_agree(np.asarray(full), reported, "the log-likelihoods are not those of the deviances")
    return statistics


def _check_coefficients(model: Model, estimate: Estimate, coef: np.ndarray) -> None:
    """The summary shows the coefficients and predictions use the parameters, so they must be the same model."""
    signs = np.zeros(len(coef)) if estimate.cone is None else estimate.cone.signs(model.functionals())
    signs = np.where(vanished(model.form, estimate.params), np.sign(estimate.params), 0)[model.reported] + signs
    require(np.isnan(coef[~model.identified]).all(), "a coefficient that is not identified has a value")
    finite = model.identified & (signs == 0)
    require(np.array_equal(np.isfinite(coef), finite) and not (signs * coef < 0).any(), "other coefficients diverge")
    # An intercept is a sum of terms that may cancel, and its rounding follows their sizes.
    centre, scale, mixing = model.standardiser
    bounds = (Standardiser(sign * abs(centre), scale, None if mixing is None else abs(mixing)) for sign in (1, -1))
    terms = (bound.to_user(model.spec, abs(estimate.params)) for bound in bounds)
    sizes = np.maximum(*map(np.abs, terms))[model.reported]
    errors = np.abs(model.coefficients_of(estimate.params) - coef)
    allowed = 1e-6 * sizes + 1e-14 * sizes.max(initial=0)
    require((errors <= allowed)[finite].all(), "the coefficients are not those of the parameters and the basis")


def _spread(model: Model, values: np.ndarray) -> np.ndarray:
    """Move values from the order of the coefficients to that of the parameters."""
    full = np.zeros((len(model.spec.free), *values.shape[1:]), values.dtype)
    full[model.reported] = values
    return full


def _stored_family(family: Family) -> Stored:
    name = next((name for name, known in _FAMILIES.items() if type(known) is type(family)), None)
    if name is None or not isinstance(getattr(family, "link", ""), str):
        raise DataError(
            "A saved model cannot hold a Custom family or your own Link, which are code. Pickle the fit instead."
        )
    settings = {key: value for key, value in vars(family).items() if value or key not in _OPTIONAL_SETTINGS}
    return {"name": name} | {
        key: _stored_family(value) if isinstance(value, Family) else value for key, value in settings.items()
    }


def _restored_family(stored: Stored) -> Family:
    check_types(stored, {"name": tuple(_FAMILIES)}, "family")
    settings = dict(stored)
    default = _FAMILIES[name := settings.pop("name")]
    if name in ("gaussian", "poisson"):  # in version 1 they had no choice of link
        settings.setdefault("link", vars(default)["link"])
    if "counts" in settings:
        settings["counts"] = _restored_family(settings["counts"])
    kinds = {key: type(value) for key, value in vars(default).items() if key not in _OPTIONAL_SETTINGS}
    kinds |= {key: kind for key, kind in _OPTIONAL_SETTINGS.items() if key in settings}
    check_types(settings, {key: kind for key, kind in kinds.items() if key != "counts"}, "family")
    return dataclasses.replace(default, **settings)
