"""A GPU gives the CPU's answers, and keeps the rows to itself. Without one, its branches are taken on the CPU."""

import contextlib
import pickle
import warnings
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxglm as jg
from jaxglm.core import backend
from jaxglm.engine import placement, programs
from tests.support import ALL, FIVE, VARIANTS, assert_same_fit, over, over_variants, quiet, rich_table

HAS_GPU = jax.default_backend() != "cpu"
FORMULA = "y ~ x + z + g"
N = 200_000


@pytest.fixture
def accelerator(monkeypatch):
    """A context in which fits run on the GPU by default, or as if on one. Outside it they run on the CPU."""

    @contextlib.contextmanager
    def inside(memory=2**31):
        with monkeypatch.context() as patch, jax.default_device(None), jax.enable_x64(True):
            patch.setattr(placement.Placement, "memory_bytes", lambda _: memory)
            if not HAS_GPU:
                patch.setattr(backend, "HOST_PLATFORMS", set())
            yield

    with jax.default_device(jax.devices("cpu")[0]):
        yield inside


@contextlib.contextmanager
def traffic():
    """Counts the calls of compiled programs, the host's reads, and the bytes that go each way."""
    seen = SimpleNamespace(calls=0, reads=0, bytes_up=0, bytes_down=0)
    call, put, asarray = programs.Program.__call__, jax.device_put, np.asarray

    def sending(arrays):
        seen.bytes_up += sum(leaf.nbytes for leaf in jax.tree.leaves(arrays) if isinstance(leaf, np.ndarray))
        return arrays

    def counted_call(program, *arguments):
        seen.calls += 1
        return call(program, *sending(arguments))

    def counted_read(array, *arguments, **keywords):
        if isinstance(array, jax.Array):
            seen.reads, seen.bytes_down = seen.reads + 1, seen.bytes_down + array.nbytes
        return asarray(array, *arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs.Program, "__call__", counted_call)
        patch.setattr(jax, "device_put", lambda arrays, *others: put(sending(arrays), *others))
        patch.setattr(np, "asarray", counted_read)
        yield seen


def arrays(family, n=N, width=12):
    rng, data = np.random.default_rng(0), rich_table(family, n)
    X = np.column_stack([data.x, data.z, rng.normal(size=(n, width - 2))])
    return X, data.y.to_numpy(), data.w.to_numpy(), data.o.to_numpy()


def on_first_device(values):
    return jax.device_put(values, jax.devices()[0])


@over(ALL if HAS_GPU else FIVE[1:3])
def test_every_family_and_link(family, accelerator):
    data = rich_table(family, 20_000)
    want = jg.fit(FORMULA, data, family, weights="w")
    probs = want.predict(kind="probs")
    with accelerator():
        fit = jg.fit(FORMULA, data, family, weights="w")
        assert_same_fit(fit, want)
        np.testing.assert_allclose(fit.predict(kind="probs"), probs, atol=1e-8)


@over_variants(VARIANTS if HAS_GPU else {name: VARIANTS[name] for name in ("cluster", "trend-scale")})
def test_every_option_alone_and_in_groups(family, options, accelerator):
    data = rich_table(family, 6000).assign(part=lambda d: d.index % 12)

    def results():
        fit = jg.fit(FORMULA, data, family, **options)
        fits = jg.fit_groups(FORMULA, data, family, by="part", **options)
        return fit.coef, fit.se, fit.predict(), fits.coef, fits.se

    want = results()
    with accelerator():
        for got, wanted in zip(results(), want, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=1e-6)


BATCH_CALLS = {
    "outcomes": lambda data, _: (
        jg.fit_outcomes(
            "~ x + g",
            data.assign(**{f"y{j}": np.roll(data.y, j) for j in range(12)}),
            "cumulative",
            [f"y{j}" for j in range(12)],
        ).coef
    ),
    "stacked": lambda data, _: (
        jg.fit_stacked(
            data[["x", "z"]].to_numpy().reshape(12, -1, 2), data.y.to_numpy().reshape(12, -1), "cumulative"
        ).coef
    ),
    **{
        kind: lambda _, fit, kind=kind: jg.bootstrap(fit, 12, kind=kind, seed=0).samples
        for kind in ("pairs", "bayesian", "parametric")
    },
    **{
        test: lambda data, fit, test=test: (
            jg.scan(fit, np.random.default_rng(0).integers(3, size=(len(data), 12), dtype=np.int8), test).statistic
        )
        for test in ("wald", "lr", "score")
    },
}


@pytest.mark.parametrize("name", BATCH_CALLS if HAS_GPU else ["bayesian", "wald"])
def test_every_batch_call(name, accelerator):
    data = rich_table(jg.Cumulative(), 2400)
    want = BATCH_CALLS[name](data, jg.fit(FORMULA, data, "cumulative"))
    with accelerator():
        np.testing.assert_allclose(BATCH_CALLS[name](data, jg.fit(FORMULA, data, "cumulative")), want, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "options", "most_reads"),
    [
        (jg.Cumulative(), {}, 20),
        (jg.Poisson(), {}, 20),
        (jg.Bernoulli(), {"solver": "lbfgs"}, 60),
        (jg.Bernoulli(), {"penalty": jg.ElasticNet(0.01, 1)}, 30),
    ],
    ids=str,
)
def test_a_resident_fit_moves_nothing_of_the_size_of_the_rows(family, options, most_reads, accelerator):
    X, y, weights, offset = arrays(family)
    want = jg.fit_arrays(X, y, family, weights=weights, offset=offset, **options)
    expected = want.coef, want.se, want.loglik, want.null_deviance, want.nobs
    with accelerator(2**33):
        there = on_first_device((X, y, weights, offset))
        with traffic() as seen:
            fit = jg.fit_arrays(*there[:2], family, weights=there[2], offset=there[3], **options)
            coef, se, loglik = fit.coef, fit.se, fit.loglik
        assert seen.calls <= most_reads + 5
        assert seen.reads <= most_reads
        assert max(seen.bytes_up, seen.bytes_down) < N  # under a byte for each row
        for got, wanted in zip((coef, se, loglik, fit.null_deviance, fit.nobs), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    "tool",
    [
        lambda fit, X: fit.predict(),
        lambda fit, X: fit.predict(X),
        lambda fit, X: jg.residuals(fit, "pearson"),
        lambda fit, X: jg.marginal_effects(fit).select_dtypes("number"),
    ],
    ids=["fitted", "new", "residuals", "effects"],
)
def test_the_matrix_stays_on_the_device_after_the_fit(tool, accelerator):
    X, y, *_ = arrays(jg.Bernoulli(), 50_000)
    want = tool(jg.fit_arrays(X, y, "bernoulli"), X)
    with accelerator():
        there = on_first_device(X)
        fit = jg.fit_arrays(there, on_first_device(y), "bernoulli")
        with traffic() as seen:
            got = tool(fit, there)
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-8)
    assert max(seen.bytes_up, seen.bytes_down) < X.nbytes / 3


def test_clustered_errors_bring_down_no_scores(accelerator):
    X, y, *_ = arrays(jg.Bernoulli(), 50_000)
    clusters = np.arange(len(y)) // 5
    want = jg.fit_arrays(X, y, "bernoulli", cluster=clusters).se
    with accelerator():
        fit = jg.fit_arrays(on_first_device(X), y, "bernoulli", cluster=clusters)
        with traffic() as seen:
            np.testing.assert_allclose(fit.se, want, rtol=1e-6)
    assert seen.bytes_down < len(y)


def test_a_bootstrap_draws_on_the_device_in_few_calls(accelerator):
    data = rich_table(jg.Cumulative(), 2400)
    with accelerator(2**34):
        fit = jg.fit(FORMULA, data, "cumulative")
        with traffic() as seen:
            jg.bootstrap(fit, 200, kind="bayesian", seed=0, progress=False)
    assert seen.calls < 20  # two for the batch, and the rest for a straggler that is fitted singly
    assert seen.bytes_up + seen.bytes_down < 2 * 200 * len(data)  # the weights would take 8 bytes each


@pytest.mark.parametrize(
    "change",
    [
        lambda X, y, w: (X, y + 7.0, w, {"levels": [10, 9, 8, 7]}),
        lambda X, y, w: (X, 2 * y, w, {}),
        lambda X, y, w: (X, np.where(np.arange(len(y)) == 5, np.nan, y), w, {}),
        lambda X, y, w: (np.where(X > 3.5, np.nan, X), y, w, {}),
        lambda X, y, w: (X, y, w * (y < 3) * (X[:, 0] < 1), {}),
        lambda X, y, w: (X, np.where(np.arange(len(y)) == 5, 4, y), w / 2, {}),
        lambda X, y, w: (np.column_stack([X[:, 1:], X[:, 1]]), y, w, {}),
        lambda X, y, w: (np.column_stack([X[:, 1:], (y == 0) & (X[:, 0] > 1)]), y, w, {}),
    ],
    ids=["levels", "gaps in codes", "missing y", "missing x", "zero weights", "rare level", "aliased", "separated"],
)
def test_awkward_resident_arrays_give_the_hosts_results_and_warnings(change, accelerator, recwarn):
    *given, options = change(*arrays(jg.Cumulative(), 9000)[:3])

    def results(X, y, weights):
        recwarn.clear()
        warnings.simplefilter("always")
        fit = jg.fit_arrays(X, y, "cumulative", weights=weights, **options)
        words = fit.summary().split("Coefficients")[0], fit.status, [str(one.message) for one in recwarn]
        return words, (fit.coef, fit.se, fit.predict(), pickle.loads(pickle.dumps(fit)).predict())

    want = results(*given)
    with accelerator():
        got = results(*on_first_device(given))
    assert got[0] == want[0]
    for found, wanted in zip(got[1], want[1], strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-8)


def test_bad_resident_values_are_refused_by_name(accelerator):
    X, y, weights, _ = arrays(jg.Cumulative(), 9000)
    with accelerator():
        with pytest.raises(jg.DataError, match="'weights' must not be negative"):
            jg.fit_arrays(*on_first_device((X, y)), "cumulative", weights=on_first_device(weights - 2))
        with pytest.raises(jg.DataError, match="needs 2 values, but 'y' has 3: 0, 2, 4"):
            jg.fit_arrays(*on_first_device((X, 2 * y.clip(0, 2))), "bernoulli")


def test_float32_sums_keep_their_digits_with_many_levels(accelerator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(250_000, 4))
    y = np.searchsorted(np.linspace(-3, 3, 19), X[:, 0] + rng.logistic(size=len(X)))
    want = jg.fit_arrays(X, y, "cumulative", cov="sandwich")
    se = want.se
    with accelerator():
        fit = jg.fit_arrays(X, y, "cumulative", cov="sandwich", dtype="float32")
        np.testing.assert_allclose((fit.coef - want.coef) / se, 0, atol=1e-2)
        np.testing.assert_allclose(fit.se, se, rtol=2e-4)


@pytest.mark.parametrize(
    "make_mesh",
    [lambda: jax.make_mesh((jax.device_count(),), ("rows",)), lambda: jax.sharding.Mesh(jax.devices(), "rows")],
    ids=["explicit", "automatic"],
)
def test_a_sharded_matrix_is_used_where_it_lies(make_mesh, accelerator):
    X, y, *_ = arrays(jg.Bernoulli(), 48_000)
    want = jg.fit_arrays(X, y, "bernoulli")
    predictions = want.predict()
    with accelerator():
        mesh = make_mesh()
        sharded = jax.device_put((X, y), jax.NamedSharding(mesh, jax.P("rows")))
        with traffic() as seen, jax.set_mesh(mesh), jax.transfer_guard("disallow"):
            fit = jg.fit_arrays(*sharded, "bernoulli")
        assert_same_fit(fit, want)
        np.testing.assert_allclose(fit.predict(sharded[0]), predictions, atol=1e-8)
        chunks = fit.inner.problem.data.matrix.tiling.chunks
    assert max(seen.bytes_up, seen.bytes_down) < X.nbytes / 20
    shares = [sum(chunk.size for chunk in chunks if chunk.device == device) for device in jax.devices()]
    assert shares == [len(X) // jax.device_count()] * jax.device_count()


def test_rows_from_the_host_are_shared_evenly_and_hardly_padded(accelerator):
    X, y, *_ = arrays(jg.Bernoulli(), 270_000, 4)
    want = jg.fit_arrays(X, y, "bernoulli")
    with accelerator():
        fit = jg.fit_arrays(X, y, "bernoulli", devices=jax.devices())
        assert_same_fit(fit, want)
        tiling = fit.inner.problem.data.matrix.tiling
        assert {chunk.device for chunk in tiling.chunks} == set(jax.devices())
        assert len(tiling.chunks) * tiling.capacity < 1.3 * len(X)


def test_a_design_that_the_card_cannot_hold_is_refused_with_the_remedy(accelerator):
    X, y, *_ = arrays(jg.Bernoulli())
    with accelerator(memory=2**23), quiet(), pytest.raises(jg.DataError, match=r"over the limit.*devices='cpu'"):
        jg.fit_arrays(X, y, "bernoulli")
