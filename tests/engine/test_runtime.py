"""Large tables, devices, precision, compilation, limits and interruption."""

import gc
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import jaxglm as jg
from jaxglm.engine import placement, programs, single, warm_start
from jaxglm.formula import encoder
from tests.support import FIVE, assert_same_fit, over, quiet, rich_table, table

BINARY = table(jg.Bernoulli())


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120, check=True).stdout


@pytest.mark.parametrize("awkward", ["sorted", "rare level", "rare dummy"])
@over(FIVE)
def test_a_large_table_equals_its_counts(family, awkward):
    data = table(family, 50_000).assign(x=lambda d: d.x.round(1), d=lambda d: d.z > 1)
    if awkward == "rare level":
        data = data[(data.y > 0) | (data.index < 60)]
        data = data.loc[data.index.repeat(2)]
    if awkward == "rare dummy":
        data["d"] = data.index < 12
    counts = data.groupby(["y", "x", "d"]).size().reset_index(name="n")
    fit = jg.fit("y ~ x + d", data.sort_values(["y", "x"]), family)
    assert_same_fit(fit, jg.fit("y ~ x + d", counts, family, weights="n"), tol=1e-7 if awkward != "sorted" else 2e-7)
    np.testing.assert_allclose(fit.predict(kind="probs")[-3:], fit.predict(data.sort_values(["y", "x"])[-3:], "probs"))


def test_a_large_fit_computes_one_hessian_on_all_rows():
    fit = jg.fit("y ~ x + z + g", table(jg.Cumulative(), 100_000).sort_values("y"), "cumulative")
    assert fit.inner.estimate.solution.steps == 1


def test_a_healthy_fit_is_never_searched_for_separation(monkeypatch):
    monkeypatch.setattr(single, "find_limit", None)
    for family in FIVE:
        assert jg.fit("y ~ x * g + z", table(family), family).converged


def test_many_levels():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    fit = jg.fit_arrays(x, np.argsort(np.argsort(x + rng.logistic(size=1500))) // 5, "cumulative")
    assert len(fit.levels) == 300
    assert abs(fit.coef["x0"] - 1) < 3 * fit.se["x0"]
    np.testing.assert_allclose(fit.predict().sum(axis=1), 1)


@over(FIVE)
def test_float32(family):
    data = table(family, 3000).assign(z=lambda d: d.z + 1e6)
    fit = jg.fit("y ~ x * g + z", data, family, dtype="float32")
    assert_same_fit(fit, jg.fit("y ~ x * g + z", data, family), tol=1e-3)
    assert fit.coef.dtype == fit.predict(kind="probs").dtypes.iloc[0] == np.float64


def test_several_devices():
    data = table(jg.Cumulative(), 9000)
    spread, want = (jg.fit("y ~ x", data, "cumulative", devices=devices) for devices in (jax.devices("cpu"), None))
    assert_same_fit(spread, want)
    np.testing.assert_allclose(spread.predict(), want.predict())
    np.testing.assert_allclose(*(jg.bootstrap(fit, 40, seed=0).samples for fit in (spread, want)), atol=1e-7)


def test_results_do_not_depend_on_the_x64_setting_or_the_thread():
    def run(enabled):
        with jax.enable_x64(enabled), jax.numpy_rank_promotion("raise" if enabled else "allow"):
            fit = jg.fit("y ~ x + g", BINARY, "bernoulli")
            found = np.r_[fit.coef, fit.predict(), jg.bootstrap(fit, 2000, seed=0).se]
            assert jax.config.jax_enable_x64 == enabled
            return found

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, [True, False] * 3))
    np.testing.assert_array_equal(results, [results[0]] * 6)


def test_new_row_counts_and_dropped_terms_compile_nothing(compilations):
    data = table(jg.Cumulative(), 30_000)
    for n in (100, 5000):
        jg.fit("y ~ x + z + g", data[:n], "cumulative").predict()
    assert jg.fit("y ~ x", data, "cumulative").predict().shape == (30_000, 3)
    compilations.clear()
    for n in (*range(60, 4000, 97), 6001, 29_999):
        jg.fit("y ~ x + z + g" if n % 2 else "y ~ x", data[:n], "cumulative").predict()
    assert compilations == []
    jax.jit(lambda value: value + 1)(1.0)
    assert compilations


def test_importing_changes_no_setting_and_starts_no_backend():
    code = """
import sys, jax
from jax._src import xla_bridge
before = dict(jax.config.values)
import jaxglm
slow = {'scipy.stats', 'scipy.optimize'} & set(sys.modules)
print(jax.config.values == before, xla_bridge.backends_are_initialized(), slow)
"""
    assert python(code).split() == ["True", "False", "set()"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_limits_are_enforced_before_allocating():
    code = """
import resource, time, numpy as np, pandas as pd, psutil, jaxglm as jg
n = 1_000_000
rng = np.random.default_rng(0)
data = pd.DataFrame({'y': rng.integers(2, size=n), 'x': rng.normal(size=n)})
data = data.assign(id=data.index // 4, a=data.index % 4000)
wide = np.broadcast_to(np.zeros(4000), (n, 4000))
from jaxglm.formula import limits
fit, fit_arrays = jg.fit, jg.fit_arrays
limits._machine_memory = lambda: 2**35
cap = psutil.Process().memory_info().vms + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for call in (
    *(lambda name=name: jg.fit('x ~ y', data, name) for name in ('cumulative', 'categorical', 'adjacent_category')),
    *(lambda right=right: jg.fit('y ~ ' + right, data, 'bernoulli') for right in ('C(id)', 'C(id):C(a)', 'C(a)')),
    lambda: jg.fit_arrays(wide, data.y, 'bernoulli'),
):
    try:
        call()
    except jg.DataError as error:
        print(error)
"""
    messages = python(code).splitlines()
    assert len(messages) == 7
    assert all("over the limit" in message for message in messages)
    assert "'C(id)', with 249,999 columns" in messages[3]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
@pytest.mark.parametrize(
    "work", ["jg.bootstrap(fit, 10**7, progress=False)", "[jg.fit_arrays(X, y, 'categorical') for _ in range(10**6)]"]
)
def test_ctrl_c_stops_long_work(work):
    code = f"""
import signal, numpy as np, jaxglm as jg
signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
X, y = rng.normal(size=(100_000, 40)), rng.integers(5, size=100_000)
fit = jg.fit_arrays(X[:5000, :2], y[:5000] > 1, 'bernoulli')
print(flush=True)
{work}
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(4)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=20)[1]
        finally:
            process.kill()


def test_the_demonstration():
    printed = python("import runpy; runpy.run_module('jaxglm', run_name='__main__')")
    for fact in ("-0.9745", "2474.98", "10,000 bootstrap replicates", f"On {placement.Placement.choose()}"):
        assert fact in printed


@pytest.mark.parametrize(
    ("family", "right", "options"),
    [
        (jg.Bernoulli(), "x + C(c) + z", {"cluster": "g"}),
        (jg.Bernoulli(), "C(c, Treatment(7))", {"penalty": jg.Firth()}),
        (jg.Poisson(), "0 + C(c) + x", {"penalty": jg.ElasticNet(0.01), "offset": "o"}),
        (jg.Categorical(), "g + C(c)", {}),
        (jg.Cumulative(), "x + C(c) + z", {"nonparallel": ["z"], "cov": "sandwich"}),
        (jg.Cumulative(), "x + C(c) + I(c > 20)", {}),
        (jg.Cumulative(), "I(z + 3000) + I((z + 3000)**2) + C(c)", {}),
        (jg.Cumulative(), "x + C(np.where(y == 3, c, c % 39))", {}),
    ],
    ids=str,
)
def test_a_factor_held_as_codes_gives_the_fit_of_its_columns(family, right, options, monkeypatch):
    data = rich_table(family, 6000)
    with quiet():
        want = jg.fit(f"y ~ {right}", data, family, weights="w", **options)
        monkeypatch.setattr(encoder, "_MANY_CELLS", 0)
        got = jg.fit(f"y ~ {right}", data, family, weights="w", **options)
    assert got.inner.problem.loaded.unmixed[1].indicators is not None
    np.testing.assert_allclose([got.coef, got.se], [want.coef, want.se], 1e-6, 1e-7)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(got)).predict(), want.predict(), 1e-6)
    if want.penalty and want.penalty != jg.Firth():
        np.testing.assert_allclose(*(jg.penalty_path(fit, [0.1, 0.01]).cv for fit in (got, want)), 1e-4)


def test_many_columns_agree_with_statsmodels():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 150))
    y = X[:, 0] + rng.logistic(size=3000) > 0
    fit, want = jg.fit_arrays(X, y, "bernoulli"), sm.Logit(y, sm.add_constant(X)).fit(disp=0)
    np.testing.assert_allclose([fit.coef, fit.se], [want.params, want.bse], 1e-7, 1e-9)


@pytest.mark.parametrize("separated", [False, True])
def test_a_start_from_lbfgs_changes_nothing_but_the_number_of_hessians(separated, monkeypatch):
    data = rich_table(jg.Categorical()).assign(y=lambda d: d.y * ((d.g != "c") | (not separated)))
    with quiet():
        want = jg.fit("y ~ x + g + I(2 * x)", data, "categorical")
        monkeypatch.setattr(warm_start, "_hessian_is_dear", lambda _: True)
        got = jg.fit("y ~ x + g + I(2 * x)", data, "categorical")
    np.testing.assert_allclose([got.coef, got.se], [want.coef, want.se], 1e-6)
    assert separated or got.inner.estimate.solution.steps <= 2


def test_long_tables_are_predicted_in_chunks():
    data = table(jg.Cumulative()).assign(twin=lambda d: 2 * d.x)
    with quiet():
        fit = jg.fit("y ~ x + g + twin", data, "cumulative")
    data.loc[3, "x"], data.loc[5, "twin"] = np.nan, 9
    with pytest.warns(jg.FitWarning, match="^1000 predictions are NaN"):
        probs = fit.predict(pd.concat([data] * 1000))
    with quiet():
        np.testing.assert_allclose(probs, np.tile(fit.predict(data), (1000, 1)))


@pytest.mark.parametrize("n", [400, 20_000])
def test_ten_models_of_one_family_compile_at_most_three_programs(n, compilations):
    data = rich_table(jg.Cumulative(), n).assign(y=lambda d: d.y + (d.c % 3 == 0) + (d.c % 5 == 0))
    rights = ["1", "x", "x + z", "x + z + g", "x * g", "x * g + z", "(x + z) * g", "bs(x, 4)", "(x + z + g + o)**2"]
    for right in [*rights, "x + C(w) + g + o + s + z"]:
        jg.fit(f"y ~ {right}", data, "cumulative").summary()
    assert 0 < len(compilations) <= 3


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's memory maps")
def test_a_process_does_not_keep_every_program():
    def maps_after(sizes):
        with placement.precision_scope():
            for size in sizes:
                programs.compiled(jnp.sin, jax.devices("cpu")[0])(np.zeros(size))
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    full = maps_after(range(1, 70))
    assert maps_after(range(70, 110)) < full + 40
