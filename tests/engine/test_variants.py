"""Every model option through every batch call: a member equals a single fit."""

import numpy as np
import pandas as pd
import pytest

import jaxglm as jg
from tests.batches import by_the_kernel
from tests.support import VARIANTS, over_variants, quiet, rich_table

FORMULA = "y ~ x + z + g"


def assert_member(coef, se, single):
    np.testing.assert_allclose((coef - single.coef) / single.se.fillna(0.1), 0, atol=1e-5)
    assert ((coef == 0) == (single.coef == 0)).all()
    if se is not None:
        np.testing.assert_allclose(se, single.se, 1e-4)


@over_variants()
def test_groups(family, options):
    parts = [rich_table(family, 400 + seed, seed).assign(group=seed) for seed in range(10)]
    data = pd.concat(parts, ignore_index=True)
    with by_the_kernel(10):
        fits = jg.fit_groups(FORMULA, data, family, by="group", weights="w", **options)
    for group in (0, 9):
        single = jg.fit(FORMULA, parts[group], family, weights="w", **options)
        assert_member(fits.coef.loc[group], fits.se.loc[group], single)
        assert_member(fits[group].coef, fits[group].se, single)
        np.testing.assert_allclose(fits.tidy().loc[group].conf_low, single.tidy().conf_low, atol=1e-4)
        np.testing.assert_allclose([fits.loglik[group], fits.nobs[group]], [single.loglik, single.nobs], 1e-7)
        np.testing.assert_allclose(fits.predict(data)[data.group == group], single.predict(), 1e-5, 1e-6)


@over_variants()
def test_the_bootstrap(family, options):
    data = rich_table(family)
    fit = jg.fit(FORMULA, data, family, **options)
    with by_the_kernel(20):
        replicates = jg.bootstrap(fit, 20, seed=0)
    assert replicates.kind == ("cluster" if "cluster" in options else "pairs")
    with quiet():
        plain = {name: value for name, value in options.items() if name not in ("sampling_weights", "cluster")}
        assert_member(
            replicates.samples.loc[7], None, jg.fit(FORMULA, data, family, weights=replicates.weights(7), **plain)
        )


SOME = {name: VARIANTS[name] for name in ("partial", "firth", "gaussian", "cluster")}


@over_variants(SOME)
def test_outcomes_and_stacks(family, options):
    data = rich_table(family)
    outcomes = {f"y{i}": pd.Series(np.roll(data.y, i)).where(data.index != i) for i in range(10)}
    data = data.assign(**outcomes)
    with by_the_kernel(10):
        fits = jg.fit_outcomes("~ x + z + g", data, family, list(outcomes), **options)
    single = jg.fit("y3 ~ x + z + g", data, family, **options)
    assert_member(fits.coef.loc["y3"], fits.se.loc["y3"], single)
    np.testing.assert_allclose(fits.predict(data)["y3"], single.predict(data), atol=1e-6)

    values = {name: data[value].to_numpy() for name, value in options.items() if name in ("offset", "cluster")}
    options = options | values | ({"nonparallel": ["x1"]} if "nonparallel" in options else {})
    X, y = data[["x", "z"]].to_numpy(), data[list(outcomes)].to_numpy().T
    with by_the_kernel(10):
        stack = jg.fit_stacked(np.broadcast_to(X, (10, *X.shape)), y, family, **options)
    assert_member(stack.coef.loc[3], stack.se.loc[3], jg.fit_arrays(X, y[3], family, **options))


@over_variants(SOME | {name: VARIANTS[name] for name in ("equidistant-scale", "symmetric-free", "survey")})
def test_a_scan(family, options):
    data = rich_table(family)
    candidates = pd.DataFrame(np.random.default_rng(5).normal(2, 3, (len(data), 10))).mask(lambda d: d > 9)
    with by_the_kernel(10):
        found = jg.scan(jg.fit(FORMULA, data, family, **options), candidates, "wald").loc[4]
    single = jg.fit(f"{FORMULA} + u", data.assign(u=candidates[4]), family, **options)
    assert found.nobs == single.nobs
    if "u" in single.coef:
        np.testing.assert_allclose(found.iloc[:4].astype(float), single.tidy().loc["u"].iloc[:4], 1e-4)
    else:
        assert found["estimate: central"] == pytest.approx(single.coef["central: u"], abs=1e-6)


@over_variants({name: VARIANTS[name] for name in ("gaussian", "poisson", "custom")})
def test_the_parametric_bootstrap_of_a_numeric_response(family, options):
    fit = jg.fit(FORMULA, rich_table(family), family, weights="w", **options)
    with by_the_kernel(400):
        replicates = jg.bootstrap(fit, 400, "parametric", seed=0)
    np.testing.assert_allclose(replicates.se, fit.se, 0.15)
    np.testing.assert_allclose((replicates.samples.mean() - fit.coef) / fit.se, 0, atol=0.3)
