"""`simulate`."""

import numpy as np
import pandas as pd

from jaxglm.errors import check_count
from jaxglm.model.options import check_seed
from jaxglm.model.result import Fit
from jaxglm.model.sampler import Sampler, check_table_fits
from jaxglm.runtime.threads import serial_blas


@serial_blas
def simulate(fit: Fit, n: int = 1, seed: int | None = None) -> pd.DataFrame:
    """`n` columns of new responses from the fit, with the fitted table's index.

    There is a row for each unit used, so a row of frequency weight f is there f times, and a dropped one not at all.
    Column i depends on the seed and on i alone.
    """
    sampler = Sampler.of(fit, "simulate", by_unit=True)
    check_count("n", n)
    check_table_fits("simulate", len(sampler.rows), n, "Ask for fewer columns at a time, with different seeds.")
    seed, model = check_seed(seed), fit._model
    draws = [sampler.draw(np.random.default_rng([seed, i])) for i in range(n)]
    index = model.design.table.index[model.design.table_rows()[model.problem.used_rows][sampler.rows]]
    if not fit.levels:
        return pd.DataFrame(np.column_stack(draws), index)
    order, levels = np.array(model.response.model_order), pd.Index(fit.levels)
    if levels.dtype.kind in "biuf":
        return pd.DataFrame(levels.to_numpy()[order][np.column_stack(draws)], index)
    columns = {
        i: pd.Categorical.from_codes(order[draw], levels, ordered=fit.family.ordinal) for i, draw in enumerate(draws)
    }
    return pd.DataFrame(columns, index)
