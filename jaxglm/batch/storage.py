"""`Fits` as a JSON file, and `load`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.batch.fits import Fits
from jaxglm.batch.results import STATUSES, Results
from jaxglm.batch.shared import LevelSet, Shared
from jaxglm.design.absent import ABSENT
from jaxglm.errors import listing, warn
from jaxglm.model import storage
from jaxglm.model.basis import Basis
from jaxglm.model.result import Fit


def load(path: str | os.PathLike[str]) -> Any:
    """The `Fit` or `Fits` that `save` wrote. It runs no code from the file, then or in predicting.

    The result describes itself and predicts as the original did. Tools that need the fitted rows refuse it.

    Raises:
        DataError: The file is damaged, is from a later version, or holds an expression that is not allowed.
    """
    return storage.read(path, {"Fit": storage.restored_fit, "Fits": _restored_fits})


def stored_fits(fits: Fits) -> dict[str, Any]:
    setting = storage.stored_setting(fits._shared.design, fits._shared.basis, fits._shared.options)
    fits = fits._without_rows()
    shared, results, keys = fits._shared, fits._results, fits.keys()
    singles = {number: _stored_single(fit) for number, fit in fits._singles.items()}
    if lost := [keys[number] for number, single in singles.items() if single is None]:
        warn(
            f"{len(lost):,} members are separated in a way that only their rows describe: {listing(lost, 5)}. "
            "Their coefficients are saved, but once loaded they predict NaN."
        )
    return setting | {
        "members": shared.members,
        "keys": {"values": keys.tolist(), "names": list(keys.names), "are_columns": shared.keys_are_columns},
        "has_sampling": shared.has_sampling,
        "responses": [storage.stored_response(response) for response, _ in shared.level_sets],
        "response_of": shared.level_set_of,
        "names": results.names.tolist(),
        "results": {name: getattr(results, name) for name in Results.NUMBERS},
        "status": [STATUSES[code] for code in results.codes],
        "nobs": fits._nobs,
        "singles": singles,
    }


def _stored_single(fit: Fit | None) -> dict[str, Any] | None:
    if fit is None or not storage.can_store(fit):
        return None
    return {
        "basis": vars(fit._model.basis),
        "nonparallel": fit._model.options.nonparallel,
        **storage.stored_estimate(fit),
    }


def _restored_fits(stored: Mapping[str, Any]) -> Fits:
    design, basis, options = storage.restored_setting(stored)
    labels, names = stored["keys"]["values"], stored["keys"]["names"]
    keys = pd.MultiIndex.from_tuples(labels, names=names) if len(names) > 1 else pd.Index(labels, name=names[0])
    level_sets = [LevelSet.of(design, storage.restored_response(response), options) for response in stored["responses"]]
    shared = Shared(
        stored["members"],
        design,
        basis,
        options,
        level_sets,
        stored["response_of"],
        stored["keys"]["are_columns"],
        stored["has_sampling"],
    )
    results = Results(len(keys), stored["names"])
    for name in Results.NUMBERS:
        np.copyto(getattr(results, name), stored["results"][name].reshape(getattr(results, name).shape))
    if stored["version"] == 1 and options.cov == "cluster":
        results.df[:] = np.inf
        warn(
            "This file, of format version 1, lacks each member's number of clusters, so its tests and intervals use "
            "z, which is too liberal with few clusters. Refit to get t."
        )
    results.codes[:] = [STATUSES.index(status) for status in stored["status"]]
    singles = {
        number: single
        and storage.restored_estimate(
            single, design, Basis(**single["basis"]), replace(options, nonparallel=single["nonparallel"])
        )
        for number, single in stored["singles"].items()
    }
    return Fits(shared, ABSENT, keys, results, stored["nobs"], singles)
