"""Seeded properties, over every family and link."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxglm as jg
from tests.support import ALL, FIVE, LINKS, ORDINAL, assert_same_fit, n_levels, over, quiet, table

SEEDS = st.integers(0, 10**6)
FORMULA = "y ~ x + z + g"
MIRRORED = {"cloglog": "loglog", "loglog": "cloglog"}
few = settings(max_examples=4)


@over(ALL)
@few
@given(seed=SEEDS)
def test_weights_equal_repeated_rows(family, seed):
    data = table(family, seed=seed).assign(w=lambda d: d.w - (d.index % 7 == 0))
    weighted, repeated = (
        jg.fit(FORMULA, data, family, weights="w"),
        jg.fit(FORMULA, data.loc[data.index.repeat(data.w)], family),
    )
    assert_same_fit(weighted, repeated)
    np.testing.assert_allclose([weighted.bic, weighted.df_resid], [repeated.bic, repeated.df_resid])


@over(ALL)
@few
@given(seed=SEEDS, unit=st.sampled_from([1e-9, -3.7, 1e9]), shift=st.sampled_from([1e6, -50.0]))
def test_row_order_units_and_shifts_change_nothing(family, seed, unit, shift):
    data = table(family, seed=seed)
    want = jg.fit(FORMULA, data, family)
    got = jg.fit(FORMULA, data.assign(x=data.x * unit, z=data.z + shift).sort_values("y"), family)
    slopes = want.coef.index[n_levels(family) - 1 :]
    units = np.where(slopes.str.endswith("x"), unit, 1)
    np.testing.assert_allclose(
        [got.coef[slopes] * units, got.se[slopes] * abs(units)], [want.coef[slopes], want.se[slopes]], atol=1e-6
    )
    np.testing.assert_allclose(got.predict(kind="probs").sort_index(), want.predict(kind="probs"), atol=1e-7)


@over([family for family in ALL if not family.slopes_per_level])
@few
@given(seed=SEEDS)
def test_reversing_the_levels_mirrors_the_fit(family, seed):
    changes = {"link": MIRRORED.get(family.link, family.link)} | (
        {"reverse": not family.reverse} if hasattr(family, "reverse") else {}
    )
    data, splits = table(family, seed=seed), n_levels(family) - 1
    want = jg.fit(FORMULA, data, family)
    got = jg.fit(FORMULA, data, dataclasses.replace(family, **changes), levels=want.levels[::-1])
    order = np.r_[np.arange(splits)[::-1], splits : len(want.coef)]
    np.testing.assert_allclose([-got.coef.iloc[order], got.se.iloc[order]], [want.coef, want.se], atol=1e-6)


@over([jg.Categorical(), *ORDINAL])
@few
@given(seed=SEEDS)
def test_two_levels_agree_with_bernoulli(family, seed):
    data, link = table(jg.Bernoulli(), seed=seed), getattr(family, "link", "logit")
    got, want = jg.fit(FORMULA, data, family), jg.fit(FORMULA, data, jg.Bernoulli(MIRRORED.get(link, link)))
    signs = np.r_[-1 if family.ordinal else 1, np.ones(4)]
    np.testing.assert_allclose([got.coef * signs, got.se], [want.coef, want.se], atol=1e-6)


@over(ALL)
@few
@given(seed=SEEDS, reach=st.sampled_from([1, 30, 1e3, 1e8]))
def test_probabilities_are_a_distribution(family, seed, reach):
    data = table(family, seed=seed)
    probs = jg.fit(FORMULA, data, family).predict(data.assign(x=data.x * reach), kind="probs")
    assert (probs >= 0).all(axis=None)
    np.testing.assert_allclose(probs.sum(axis=1), 1, atol=1e-12)


NUMBERS = st.one_of(st.integers(-2, 2), st.sampled_from([np.nan, 0.5, 1e-300, 1e12, 1e300, np.inf]), st.floats(-5, 5))
CELLS = st.one_of(
    NUMBERS, st.sampled_from([None, "a", "A ", "b", "", "1,5", True, pd.NA, pd.Timestamp(2020, 1, 1), (1, 2)])
)


@st.composite
def any_table(draw):
    n = draw(st.integers(0, 14))

    def column(usual):
        return draw(st.lists(draw(st.sampled_from([usual] * 6 + [NUMBERS, CELLS])), min_size=n, max_size=n))

    numbers = st.integers(0, draw(st.integers(1, 2)))
    return pd.DataFrame(
        {"y": column(numbers), "x": column(NUMBERS), "g": column(st.sampled_from("ab")), "w": column(numbers)}
    )


@over([*FIVE, *map(jg.Bernoulli, LINKS[1:])])
@settings(max_examples=60)
@given(
    data=any_table(),
    formula=st.sampled_from(["y ~ x", "y ~ g", "y ~ x * g", "y ~ 0 + C(g) + log(x)"]),
    weighted=st.booleans(),
)
def test_any_table_gives_a_fit_or_one_of_our_errors(family, data, formula, weighted):
    try:
        with quiet():
            fit = jg.fit(formula, data, family, weights="w" if weighted else None)
            probs = fit.predict(kind="probs")
    except jg.Error:
        return
    assert fit.loglik <= 1e-9 and fit.deviance <= fit.null_deviance + 1e-6 and str(fit.summary())  # noqa: PT018
    assert (fit.status == "ok") == np.isfinite(fit.coef.drop(fit.aliased)).all()
    assert probs.dropna().sum(axis=1).to_numpy() == pytest.approx(1)
