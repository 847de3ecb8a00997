"""`simulate`: a table of new responses from a fit."""

import numpy as np
import pandas as pd

from jaxglm.engine.options import check_seed
from jaxglm.engine.threads import serial_blas
from jaxglm.errors import check_count
from jaxglm.inference.sampler import Sampler, check_table_fits
from jaxglm.results.fit import Fit


@serial_blas
def simulate(fit: Fit, n: int = 1, seed: int | None = None) -> pd.DataFrame:
    """Draw new responses from the fitted model, at the fitted rows.

    Args:
        fit: A fitted model that has its rows.
        n: The number of draws.
        seed: It fixes the random numbers. Column i depends on the seed and on i alone.

    Returns:
        A column for each draw, with the fitted table's index. There is a row for each unit used, so a row of
        frequency weight f is there f times, and a dropped one not at all.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.simulate(fit, 3, seed=0).shape
        (40, 3)
    """
    sampler = Sampler.of(fit, "simulate", by_unit=True)
    check_count("n", n)
    check_table_fits("simulate", len(sampler.rows), n, "Ask for fewer columns at a time, with different seeds.")
    seed, problem = check_seed(seed), fit.inner.problem
    draws = [sampler.draw(np.random.default_rng([seed, i])) for i in range(n)]
    index = problem.frame.table.index[problem.frame.table_rows()[problem.data.used_rows][sampler.rows]]
    if not fit.levels:
        return pd.DataFrame(np.column_stack(draws), index)
    order, levels = np.array(problem.model.response.model_order), pd.Index(fit.levels)
    if levels.dtype.kind in "biuf":
        return pd.DataFrame(levels.to_numpy()[order][np.column_stack(draws)], index)
    columns = {
        i: pd.Categorical.from_codes(order[draw], levels, ordered=fit.family.ordinal) for i, draw in enumerate(draws)
    }
    return pd.DataFrame(columns, index)
