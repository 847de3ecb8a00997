"""`python -m bench.gpu`: check every family, option and batch call on a GPU against the CPU, and then time it.

It needs the `test` extra, and PyTorch for two of the baselines.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the card is shared with the checks and PyTorch

import jax
import jax.numpy as jnp
import numpy as np

import jaxglm as jg

ROWS, COLUMNS = 2**23, 32
THRESHOLDS = np.array([-1.5, -0.5, 0.5, 1.5])


class Case(NamedTuple):
    """Each call returns coefficients, which must agree."""

    ours: Callable[[], Any]
    target_ms: int
    baseline: Callable[[], Any] | None = None
    baseline_name: str = ""


def simulated(shape: tuple[int, ...], family: str) -> tuple[jax.Array, jax.Array]:
    """X and y on the device. The nominal and ordinal responses have five levels."""
    keys = jax.random.split(jax.random.key(0), 3)
    X = jax.random.normal(keys[0], shape)
    slopes = jax.random.normal(keys[1], (shape[-1], 5)) / shape[-1] ** 0.5
    if family == "categorical":
        return X, jax.random.categorical(keys[2], X @ slopes).astype(np.int32)
    latent = X @ slopes[:, 0] + jax.random.logistic(keys[2], shape[:-1])
    return X, (latent[..., None] > (np.zeros(1) if family == "bernoulli" else THRESHOLDS)).sum(-1, dtype=np.int32)


def torch_lbfgs(X: Any, y: Any, n_predictors: int) -> np.ndarray:
    """It gives no standard errors, which we compute."""
    import torch

    params = torch.zeros(X.shape[1] + 1, n_predictors, dtype=X.dtype, device=X.device, requires_grad=True)
    solver = torch.optim.LBFGS(
        [params], max_iter=200, tolerance_grad=1e-8, tolerance_change=1e-14, line_search_fn="strong_wolfe"
    )

    def loss() -> Any:
        solver.zero_grad()
        eta = torch.addmm(params[0], X, params[1:])
        if n_predictors == 1:
            value = torch.nn.functional.binary_cross_entropy_with_logits(eta[:, 0], y.to(X.dtype))
        else:
            value = torch.nn.functional.cross_entropy(torch.nn.functional.pad(eta, (1, 0)), y.long())
        value.backward()
        return value

    solver.step(loss)
    return params.detach().cpu().numpy().ravel()


def plain_newton(X: jax.Array, y: jax.Array, weights: jax.Array, start: jax.Array, steps: int) -> jax.Array:
    """A cumulative logit fit as one would write it by hand, with `jax.hessian`, no safeguards and no checks."""

    def loglik(params: jax.Array) -> jax.Array:
        bounds, eta = jnp.r_[-50.0, params[:4], 50.0], X @ params[4:]
        return weights @ jnp.log(jax.nn.sigmoid(bounds[y + 1] - eta) - jax.nn.sigmoid(bounds[y] - eta))

    def step(_: int, params: jax.Array) -> jax.Array:
        return params - jnp.linalg.solve(jax.hessian(loglik)(params), jax.grad(loglik)(params))

    return jax.lax.fori_loop(0, steps, step, start)


def single(family: str, target_ms: int, from_host: bool = False) -> Case:
    X, y = simulated((ROWS, COLUMNS), family)
    given = (np.array(X), np.array(y)) if from_host else (X, y)

    def ours() -> Any:
        return jg.fit_arrays(*given, family).tidy().estimate

    if family == "cumulative" or not find_spec("torch"):
        return Case(ours, target_ms)
    import torch

    tensors = [torch.from_numpy(array) if from_host else torch.from_dlpack(array) for array in given]
    size = 1 if family == "bernoulli" else 4
    return Case(ours, target_ms, lambda: torch_lbfgs(*(part.cuda() for part in tensors), size), "PyTorch L-BFGS")


def replicates(n: int = 10_000) -> Case:
    X, y = simulated((5000, 10), "cumulative")
    fit = jg.fit_arrays(X, y, "cumulative")
    drawn = jg.bootstrap(fit, n, seed=0)
    weights = jnp.asarray(np.resize([drawn.weights(number) for number in range(100)], (n, len(y))))
    by_hand = jax.jit(jax.vmap(lambda own: plain_newton(X, y, own, fit.coef.to_numpy(), 3)))
    return Case(
        lambda: jg.bootstrap(fit, n, seed=0).samples[:100],
        25,
        lambda: by_hand(weights)[:100],
        "`vmap` of `jax.hessian`",
    )


def many_tables(n: int = 200_000) -> Case:
    X, y = simulated((n, 200, 5), "cumulative")
    ours = jax.jit(jax.vmap(lambda X, y: jg.core.fit(X, y, jg.Cumulative(), n_levels=5).params))
    start = np.r_[THRESHOLDS, np.zeros(5)]
    by_hand = jax.jit(jax.vmap(lambda X, y: plain_newton(X, y, jnp.ones(len(y)), start, 6)))
    return Case(lambda: ours(X, y), 100, lambda: by_hand(X, y), "`vmap` of `jax.hessian`")


def scan(n: int = 40_000) -> Case:
    fit = jg.fit_arrays(*simulated((20_000, 10), "bernoulli"), "bernoulli")
    candidates = np.array(jax.random.randint(jax.random.key(1), (n, 20_000), 0, 3, np.int8)).T
    return Case(lambda: jg.scan(fit, candidates, "wald", progress=False).estimate, 200)


CASES: dict[str, Callable[[], Case]] = {
    "Bernoulli 8.4M x 32, on the device": partial(single, "bernoulli", 30),
    "Bernoulli 8.4M x 32, from the host": partial(single, "bernoulli", 120, from_host=True),
    "Cumulative 8.4M x 32, on the device": partial(single, "cumulative", 35),
    "Categorical 8.4M x 32, on the device": partial(single, "categorical", 70),
    "10,000 replicates, cumulative 5k x 10": replicates,
    "`vmap` of `core.fit`, cumulative 200,000 x 200 x 5": many_tables,
    "Wald scan, 40,000 int8 candidates from the host, 20k rows": scan,
}


def timed(call: Callable[[], Any]) -> tuple[np.ndarray, float]:
    """The result, and the median milliseconds of five calls after a first one."""
    times = []
    for _ in range(6):
        started = time.perf_counter()
        result = np.asarray(call())
        times.append(1e3 * (time.perf_counter() - started))
    return result, statistics.median(times[1:])


def table_row(name: str) -> str:
    case = CASES[name]()
    found, ours = timed(case.ours)
    row = f"| {name} | {ours:.0f} ms | {case.target_ms} ms |"
    if case.baseline is None:
        return f"{row} | |"
    wanted, theirs = timed(case.baseline)
    np.testing.assert_allclose(found, wanted, atol=1e-4, err_msg=name)
    return f"{row} {case.baseline_name}, {theirs:.0f} ms | {theirs / ours:.1f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-checks", action="store_true")
    parser.add_argument("words", nargs="*", help="time only the rows whose names have one of these")
    chosen = parser.parse_args()
    if jax.default_backend() == "cpu":
        sys.exit("JAX sees no GPU. Install jaxglm with its cuda extra.")
    if not chosen.no_checks:
        workers = str(min(os.cpu_count() or 1, 12))
        subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-n", workers, "tests/engine/test_accelerator.py"],
            check=True,
            env={"XLA_FLAGS": "", **os.environ},
        )
    jax.config.update("jax_enable_x64", True)
    print(f"\n{jax.devices()[0].device_kind}, JAX {jax.__version__}, float64\n")
    print("| Work | jaxglm | Target | Baseline | Ratio |\n|---|---|---|---|---|")
    for name in CASES:
        if not chosen.words or any(word in name for word in chosen.words):
            print(table_row(name), flush=True)


if __name__ == "__main__":
    main()
