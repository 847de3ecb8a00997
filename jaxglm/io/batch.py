"""A `FittedBatch` as plain values and back."""

from collections.abc import Hashable
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd

from jaxglm.core.solution import Status
from jaxglm.engine.batch.fitted import FittedBatch
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.batch.shared import LevelSet, MemberKind, SharedModel
from jaxglm.engine.fitted import FittedModel
from jaxglm.errors import listing, warn
from jaxglm.io import fit
from jaxglm.io.checks import Stored, check_agree, check_covariance, check_distinct, check_types, checked_array, require

_STATUSES = {status.label: status for status in Status}
_BATCH = {
    "members": get_args(MemberKind),
    "keys": {"values": [Hashable], "names": [Hashable], "are_columns": bool},
    "has_sampling": bool,
    "responses": list,
    "names": [str],
    "status": [tuple(_STATUSES)],
    "singles": {str: ({"nonparallel": (dict, True, None)}, None)},
}


def stored_batch(batch: FittedBatch) -> Stored:
    shared, results, keys = batch.shared, batch.results, batch.keys
    setting = fit.stored_setting(shared.design, shared.aliasing, shared.options)
    singles = {number: _stored_single(single) for number, single in batch.without_rows().singles.items()}
    if lost := [keys[number] for number, single in singles.items() if single is None]:
        warn(
            f"{len(lost):,} members are separated in a way that only their rows describe: {listing(lost, 5)}. "
            "Their coefficients are saved, but once loaded they predict NaN."
        )
    return {
        **setting,
        "members": shared.members,
        "keys": {"values": keys.tolist(), "names": list(keys.names), "are_columns": shared.keys_are_columns},
        "has_sampling": shared.has_sampling,
        "responses": [fit.stored_response(response) for response, _ in shared.level_sets],
        "response_of": shared.level_set_of,
        "names": results.names.tolist(),
        "results": {name: getattr(results, name) for name in BatchResults.NUMBERS},
        "status": [Status(code).label for code in results.status],
        "nobs": batch.nobs,
        "singles": singles,
    }


def restored_batch(stored: Stored) -> FittedBatch:
    check_types(stored, _BATCH, "file")
    labels, names = stored["keys"]["values"], stored["keys"]["names"]
    check_distinct(labels, "the keys")
    keys = pd.MultiIndex.from_tuples(labels, names=names) if len(names) > 1 else pd.Index(labels, name=names[0])
    shared = _restored_shared(stored, len(keys))
    singles = {number: single and _restored_single(single, shared) for number, single in stored["singles"].items()}
    nobs = checked_array(np.asarray(stored["nobs"], float), [len(keys)], "nobs", finite=True)
    batch = FittedBatch(shared, None, keys, _restored_results(stored, len(keys)), nobs, singles)
    _check_members(batch)
    if shared.options.cov == "cluster":
        if stored["version"] == 1:
            batch.results.df[:] = np.inf
        if np.isinf(batch.results.df[batch.has_fit]).any():
            warn(
                "This batch was saved in format version 1, which lacks each member's number of clusters, so its tests "
                "and intervals use z, which is too liberal with few clusters. Refit to get t."
            )
    return batch


def _restored_shared(stored: Stored, n_members: int) -> SharedModel:
    design, aliasing, options = fit.restored_setting(stored)
    responses = [fit.restored_response(response, options.family) for response in stored["responses"]]
    level_sets = [LevelSet.of(design, response, options) for response in responses]
    level_set_of = checked_array(stored["response_of"], [n_members], "response_of", "i")
    require(((level_set_of >= -1) & (level_set_of < len(level_sets))).all(), "response_of is out of range")
    check_distinct(stored["names"], "the coefficients")
    for _, structure in level_sets:
        require(set(structure.names) <= set(stored["names"]), "the coefficients are not those of the design")
    is_survey = stored["has_sampling"] and not options.family.has_precision_weights
    require(options.is_robust or not is_survey, "the covariance ignores the sampling weights")
    are_columns = stored["keys"]["are_columns"]
    return SharedModel(
        stored["members"], design, aliasing, options, level_sets, level_set_of, stored["has_sampling"], are_columns
    )


def _restored_results(stored: Stored, n_members: int) -> BatchResults:
    results = BatchResults(n_members, stored["names"])
    for name in BatchResults.NUMBERS:
        target = getattr(results, name)
        target[:] = checked_array(stored["results"][name], target.shape, f"results.{name}")
    check_covariance(results.cov, "results.cov")
    require(len(stored["status"]) == n_members, "the statuses are not one for each key")
    results.status[:] = [_STATUSES[label] for label in stored["status"]]
    return results


def _check_members(batch: FittedBatch) -> None:
    shared, results = batch.shared, batch.results
    with_fit, family = set(np.flatnonzero(batch.has_fit).tolist()), shared.options.family
    plain = np.flatnonzero(shared.is_plain(results)).tolist()
    require({*plain, *batch.singles} == with_fit, "the statuses do not suit the members' coefficients")
    lost = [number for number, single in batch.singles.items() if single is None]
    require(np.isin(results.status[lost], (Status.SEPARATION, Status.CROSSING)).all(), "a member's fit is missing")
    for _, structure in shared.level_sets:
        aliased = structure.form.per_parameter(False, shared.aliasing.aliased)[structure.reported]
        places = results.names.get_indexer(pd.Index(structure.names)[aliased])
        require(np.isnan(results.coef[:, places]).all(), "an aliased column has a coefficient")
    if not family.numeric:
        check_agree(results.loglik, -results.deviance / 2, "the log-likelihoods are not those of the deviances")


def _stored_single(single: FittedModel | None) -> Stored | None:
    if single is None or not fit.can_store(single):
        return None
    basis, nonparallel = fit.stored_aliasing(single.model.aliasing), single.model.options.nonparallel
    return {"basis": basis, "nonparallel": nonparallel, **fit.stored_estimate(single)}


def _restored_single(stored: Stored, shared: SharedModel) -> FittedModel:
    options = replace(shared.options, nonparallel=stored["nonparallel"])
    return fit.restored_estimate(stored, shared.design, fit.restored_aliasing(stored["basis"], shared.design), options)
