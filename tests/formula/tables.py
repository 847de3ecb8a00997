"""The tables that these tests start from."""

import numpy as np

import jaxglm as jg
from tests.support import table

BINARY, ORDINAL = table(jg.Bernoulli()), table(jg.Cumulative())
NAMES = np.array(["low", "mid", "high"])
SHARES = BINARY.assign(
    n=5 * BINARY.w,
    s=lambda d: np.random.default_rng(0).binomial(d.n, 1 / (1 + np.exp(-2 * d.x))),
    p=lambda d: d.s / d.n,
)
