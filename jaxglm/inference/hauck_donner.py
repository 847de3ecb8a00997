"""`hauck_donner`: finding the Wald statistics that cannot be trusted."""

import numpy as np
import pandas as pd

from jaxglm.core import derivatives as exact
from jaxglm.core.information import inverse_among
from jaxglm.engine.threads import parallel_map, serial_blas
from jaxglm.errors import DataError
from jaxglm.inference.validity import check_fit, require_finite
from jaxglm.results.fit import Fit


@serial_blas
def hauck_donner(fit: Fit) -> pd.Series:
    """Find the Wald statistics that would fall if their coefficients grew, as R's `VGAM::hdeff` does.

    Their p-values are too large, so use `drop1` or `confint`. The statistic is that of the expected information.

    Args:
        fit: A fitted model with finite estimates.

    Returns:
        For each coefficient, whether it shows that effect.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.hauck_donner(fit)[["ses", "life"]].to_dict()
        {'ses': False, 'life': False}
    """
    check_fit(fit)
    objective = fit.inner.problem_for("hauck_donner").objective
    require_finite(fit, "hauck_donner")
    if not fit.family.has_expected_information:
        raise DataError(
            f"hauck_donner needs the expected information, which a {fit.family.title} family does not have."
        )
    model, params = fit.inner.model, fit.inner.estimate.params
    cov = inverse_among(objective.total(exact.expected_information, params), model.spec.free)
    functionals, moves = model.functionals(), model.params_of(np.eye(len(model.names)))

    def falls(place: int) -> bool:
        spread = cov @ functionals[place]
        # The variance falls by as much as the information along `spread` rises.
        growth = -2 * objective.total(exact.jeffreys_score, params, np.outer(spread, spread)) @ moves[:, place]
        return bool(fit.inner.coef[place] * growth > 2 * functionals[place] @ spread)

    return pd.Series(
        list(parallel_map(falls, range(len(model.names)))), fit.coef.index, name="hauck_donner", dtype=bool
    )
