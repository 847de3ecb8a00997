"""`hauck_donner`."""

import numpy as np
import pandas as pd

from jaxglm.core import derivatives as exact
from jaxglm.core.newton import inverse_among
from jaxglm.errors import DataError
from jaxglm.model.result import Fit
from jaxglm.model.validity import require_finite, require_rows
from jaxglm.runtime.threads import parallel_map, serial_blas


@serial_blas
def hauck_donner(fit: Fit) -> pd.Series:
    """Whether each Wald statistic would fall if its coefficient grew, as R's `VGAM::hdeff`.

    Where it is True, the Wald p-value is too large, so use `drop1` or `confint`. The statistic is that of the
    expected information.
    """
    require_rows(fit, "hauck_donner")
    require_finite(fit, "hauck_donner")
    if fit.family.is_opaque:
        raise DataError("hauck_donner needs the expected information, which a Custom family does not have.")
    model, params = fit._model, fit._estimate.params
    problem = model.problem
    cov = inverse_among(problem.total(exact.expected_information, params), problem.free)
    functionals, moves = model.functionals(), model.params_of(np.eye(len(model.names)))

    def falls(place: int) -> bool:
        spread = cov @ functionals[place]
        # The variance falls by as much as the information along `spread` rises.
        growth = -2 * problem.total(exact.jeffreys_score, params, np.outer(spread, spread)) @ moves[:, place]
        return bool(fit._coef[place] * growth > 2 * functionals[place] @ spread)

    return pd.Series(
        list(parallel_map(falls, range(len(model.names)))), fit.coef.index, name="hauck_donner", dtype=bool
    )
