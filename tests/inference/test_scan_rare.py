"""Scans of rare candidates, of stored ones, and the further questions that a scan answers."""

from contextlib import contextmanager
from unittest import mock

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import signal, sparse, stats

import jaxglm as jg
from bench import calibration
from jaxglm.formula import candidates as stored
from jaxglm.inference.scan import saddlepoint
from jaxglm.inference.scan.columns import ColumnScan
from tests.batches import fitted_singly
from tests.support import over, quiet, rich_table, table

pytestmark = pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
N, FORMULA = 2500, "y ~ x + z"


def rare_data(family):
    """Column 0 has only the lowest response, 1 has gaps, 2 has no carriers, and 3 is a dosage."""
    data, rng = rich_table(family, N), np.random.default_rng(3)
    if family.numeric:
        data["y"] = rng.poisson(np.exp(data.x / 2 - 1))
    G = rng.binomial(2, 0.006, (N, 14)).astype(float)
    G[:, 0] *= data.y == 0
    G[::90, 1], G[:, 2], G[:, 3] = np.nan, 0, G[:, 3] * rng.uniform(-50, 100, N)
    data.loc[4, "x"] = np.nan
    return data, G


@contextmanager
def from_carriers_alone():
    with mock.patch.object(ColumnScan, "read", side_effect=AssertionError("A whole column was read.")):
        yield


@over([jg.Bernoulli(), jg.Cumulative(), jg.Poisson()])
def test_rare_candidates_equal_their_own_fits(family):
    data, G = rare_data(family)
    fit = jg.fit(FORMULA, data, family, weights="w")
    with from_carriers_alone():
        found, wald, score = (jg.scan(fit, G, test) for test in ("lr", "wald", "score"))
    assert found.status[:4].tolist() == ["separation", "ok", "too_few", "ok"]
    assert found.carriers.tolist() == np.count_nonzero(np.nan_to_num(np.delete(G, 4, 0)), axis=0).tolist()
    for j in (0, 1, 3, 9):
        rows = data.assign(v=G[:, j]).dropna()
        null, full = (jg.fit(FORMULA + more, rows, family, weights="w") for more in ("", " + v"))
        assert found.nobs[j] == full.nobs
        assert found.statistic[j] == pytest.approx(2 * (full.loglik - null.loglik), abs=1e-4)
        assert score.statistic[j] == pytest.approx(jg.score_test(null, "v").statistic.item(), rel=1e-4)
        for one in (found, wald):
            assert one.estimate[j] == pytest.approx(full.coef["v"], abs=np.nan_to_num(1e-5 * full.se["v"]))
            assert one.std_error[j] == pytest.approx(full.se["v"], rel=1e-4, nan_ok=True)


@over([jg.Bernoulli(), jg.Cumulative()])
def test_firth_is_the_penalised_likelihood_ratio_test(family):
    data, G = rare_data(family)
    G[:, 12], G[:, 13] = data.c < 20, (data.c < 20) & (data.y == 0)
    found = jg.scan(jg.fit(FORMULA, data, family), G, firth=True)
    assert found.firth.tolist() == [True, True, False, *[True] * 9, False, True]
    for j in (0, 1, 3, 13):
        full = jg.fit(FORMULA + " + v", data.assign(v=G[:, j]), family, penalty=jg.Firth())
        assert found.status[j] == "ok"
        assert found.estimate[j] == pytest.approx(full.coef["v"], abs=3e-4 * full.se["v"])
        assert found.std_error[j] == pytest.approx(full.se["v"], rel=3e-4)
        assert found.statistic[j] == pytest.approx(jg.drop1(full).statistic["v"], abs=1e-3)


@pytest.mark.parametrize("options", [{"weights": "w"}, {"precision_weights": "s"}], ids=str)
def test_least_squares_needs_no_fit(options):
    data, G = rare_data(jg.Gaussian())
    G[:, 1] = 1e6 + data.c
    with mock.patch.object(ColumnScan, "_fit", side_effect=AssertionError("A candidate was fitted.")):
        found = jg.scan(jg.fit(FORMULA, data, "gaussian", **options), G)
    for j in (1, 3):
        want = jg.fit(FORMULA + " + v", data.assign(v=G[:, j]), "gaussian", **options).tidy().loc["v"]
        np.testing.assert_allclose(found.iloc[j, :4].astype(float), want[:4], rtol=1e-6)


@pytest.mark.parametrize("test", ["wald", "lr", "score"])
def test_a_centre_without_cases_is_settled_in_the_null_fit(test):
    data, G = rare_data(jg.Bernoulli())
    data = data.assign(empty=data.c < 4, y=data.y * (data.c >= 4))
    common = np.random.default_rng(0).binomial(2, 0.3, (N, 11)).astype(float)
    common[::50, 0] = np.nan
    G = np.column_stack([G, common, data["empty"] * data.z])
    with fitted_singly() as left:
        found = jg.scan(jg.fit("y ~ x + empty", data, "bernoulli"), G, test)
    assert len(left) <= 2  # both for the common candidate with gaps
    want = jg.scan(jg.fit("y ~ x", data[~data["empty"]], "bernoulli"), G[~data["empty"]], test)
    assert found.status.tolist() == want.status.tolist()
    np.testing.assert_allclose(found.iloc[:, :3], want.iloc[:, :3], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(found.p_value, want.p_value, rtol=0.02)


def test_the_tests_hold_their_level_with_few_carriers():
    tests = {name: calibration.TESTS[name] for name in ("lr (default)", "score")}
    shares = calibration.rejections(range(5, 101, 19), tests)
    assert shares.max().max() <= 2
    assert shares.mean().min() > 0.1


@pytest.mark.parametrize(
    ("family", "chances"),
    [
        ("bernoulli", [0.99, 0.01]),
        (jg.Bernoulli("probit"), [0.99, 0.01]),
        ("adjacent_category", [0.97, 0.02, 0.01]),
        ("poisson", stats.poisson.pmf(np.arange(4), 0.05)),
    ],
    ids=str,
)
def test_the_saddlepoint_gives_the_exact_tail(family, chances):
    """Without covariates, these scores are the carriers' total response, whose distribution is a convolution."""
    counts = np.rint(np.array(chances) * 100_000).astype(int)
    y, shares = np.arange(len(counts)).repeat(counts), counts / counts.sum()
    totals, G = [3, 6, 10], np.zeros((len(y), 3), np.int8)
    for j, total in enumerate(totals):
        G[: 12 - total, j] = G[counts[0] : counts[0] + total, j] = 1
    exact = np.ones(1)
    for _ in range(12):
        exact = signal.convolve(exact, shares, method="direct")
    found = jg.scan(jg.fit("y ~ 1", {"y": y}, family), G, "score")
    np.testing.assert_allclose(np.log(found.p_value), [np.log(exact[total:].sum()) for total in totals], atol=0.35)


def test_common_candidates_lose_nothing_by_a_sample_of_rows_or_float32(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=8000)
    fit = jg.fit("y ~ x", {"y": x + rng.logistic(size=8000) > 4.2, "x": x}, "bernoulli")
    G = rng.binomial(2, rng.uniform(0.1, 0.4, 400) + 0.2 * (x[:, None] > 1))
    found = jg.scan(fit, G.astype(np.int8), "score")
    monkeypatch.setattr(saddlepoint, "_SAMPLED_UP_TO", 0)
    want = jg.scan(fit, G, "score")
    assert 8 < (want.p_value < 0.05).sum() < 30
    np.testing.assert_allclose((found.estimate - want.estimate) / want.std_error, 0, atol=1e-5)
    np.testing.assert_allclose(found.p_value, want.p_value, rtol=0.02)


class Store:
    """It has only a shape and column slices, and notes which are read."""

    def __init__(self, values):
        self.values, self.shape, self.reads = values, values.shape, []

    def __getitem__(self, key):
        self.reads.append((key[1].start, key[1].stop))
        return self.values[key]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(stored, "_CHUNK_BYTES", 8 * N * 5)


@pytest.mark.usefixtures("small_chunks")
def test_every_store_gives_the_same_table():
    data, G = rare_data(jg.Bernoulli())
    G[:, 1], G[:, 5], G[7, 6] = G[:, 9], data.c, np.inf
    fit = jg.fit(FORMULA, data, "bernoulli")
    want = jg.scan(fit, G, "score")
    assert want.status[6] == "too_few"
    frame = pd.DataFrame(G).astype(pd.SparseDtype(float, 0))
    for kept in (np.asfortranarray(G), sparse.csr_matrix(G), frame, Store(G), da.from_array(G, (1000, 4))):
        pd.testing.assert_frame_equal(jg.scan(fit, kept, "score"), want)


@pytest.mark.usefixtures("small_chunks")
def test_many_outcomes_take_one_read_of_the_candidates():
    data, G = rare_data(jg.Bernoulli())
    data, store = data.assign(none=0, other=(data.c < 9).astype(float).where(data.z > 0)), Store(np.nan_to_num(G))
    fits = jg.fit_outcomes("~ x + z", data, "bernoulli", ["y", "none", "other"])
    found = jg.scan(fits, store, "score", adjust="holm")
    assert store.reads == [(0, 5), (5, 10), (10, 15)]
    assert set(found.status["none"]) == {"too_few"}
    assert found.p_adjusted.min() == pytest.approx(min(found.p_value.min() * found.p_value.count(), 1))
    for name in ("y", "other"):
        want = jg.scan(jg.fit(f"{name} ~ x + z", data, "bernoulli"), store.values, "score")
        pd.testing.assert_frame_equal(found.loc[name].drop(columns="p_adjusted"), want, check_index_type=False)


@pytest.mark.parametrize(("term", "count", "test"), [("x", 12, "lr"), ("g", 3, "wald")])
def test_an_interaction_has_its_own_test_and_a_joint_one(term, count, test):
    data = table(jg.Bernoulli(), 300)
    G = np.random.default_rng(0).binomial(2, 0.3, (300, count)).astype(float)
    G[::9, 0], G[:, 1] = np.nan, (data.g == "a") * G[:, 1] if term == "g" else 1
    found = jg.scan(jg.fit("y ~ x + g", data, "bernoulli"), G, test, interact=term)
    rows = data.assign(v=G[:, 0]).dropna()
    null, main, full = (jg.fit("y ~ x + g" + more, rows, "bernoulli") for more in ("", " + v", f" + v + v:{term}"))
    own = [name for name in full.coef.index if "v" in name]
    if test == "lr":
        want = [jg.anova(less, full).p_value.iloc[-1] for less in (main, null)]
    else:
        want = [jg.wald_test(full, names).p_value.item() for names in (own[1:], own)]
    assert [found.interaction_p_value[0], found.joint_p_value[0]] == pytest.approx(want, rel=1e-4)
    assert found.filter(like="interaction_estimate").loc[0].tolist() == pytest.approx(list(full.coef[own[1:]]), 1e-4)
    assert found.interaction_status[1] == "too_few"
    assert np.isnan(found.joint_p_value[1])


def test_the_threshold_allows_for_correlation_and_rarity():
    data, rng = rich_table(jg.Bernoulli(), N), np.random.default_rng(0)
    G = rng.binomial(2, 0.3, (N, 20)).astype(np.int8)
    for family, response in (("bernoulli", data.y), ("gaussian", data.o)):
        fit = jg.fit(FORMULA, data.assign(y=response), family, weights="w")
        found = jg.scan_threshold(fit, G.repeat(3, axis=1), 400, level=0.8, seed=0)
        assert 1 - (1 - found) ** 20 == pytest.approx(0.2, abs=0.05)
    # A singleton's least p-value is the chance that its carrier is a case, here 1 in 50.
    fit = jg.fit("y ~ 1", {"y": np.arange(N) < 50}, "bernoulli")
    assert 0.01 < jg.scan_threshold(fit, sparse.eye_array(N, 100), 100, seed=0) < 0.03


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("bernoulli", {"firth": True, "test": "score"}, "takes no other"),
        ("gaussian", {"firth": True}, "not available for this Gaussian"),
        ("categorical", {"firth": True}, "one slope"),
        ("bernoulli", {"interact": "z"}, "must be a term"),
        ("bernoulli", {"interact": "x", "test": "score"}, "no score test"),
        ("bernoulli", {"adjust": "none"}, "adjust"),
    ],
)
def test_refusals(family, options, message):
    data = table(jg.Categorical() if family == "categorical" else jg.Bernoulli())
    with quiet(), pytest.raises(jg.DataError, match=message):
        jg.scan(jg.fit("y ~ x", data, family), data[["z"]], **options)
