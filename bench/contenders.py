"""What is timed in Python. Each function sets up, untimed, and returns the call to time.

A call returns the coefficients and the standard errors (or None) in jaxglm's order and signs, with a row
for each member. A peer that loops may do only the first members; times are compared per member.
"""

import dataclasses
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.data import Data

Call = Callable[[], tuple[Any, Any]]


def _table(data: Data) -> tuple[pd.DataFrame, str]:
    table = pd.DataFrame(data["X"]).add_prefix("x")
    return table, " + ".join(table.columns)


def _answers(result: Any) -> tuple[Any, Any]:
    return result.coef.to_numpy(), result.se.to_numpy()


def fit_arrays(data: Data, family: Any, on_device: bool = False) -> Call:
    import jax

    import jaxglm as jg

    with jax.enable_x64(True):
        X, y = jax.device_put((data["X"], data["y"])) if on_device else (data["X"], data["y"])
    return lambda: _answers(jg.fit_arrays(X, y, family))


def model(data: Data, family: str, options: dict[str, Any], errors: bool = True) -> Call:
    """`penalty` is given as the name of its class and its arguments."""
    import jaxglm as jg

    if penalty := options.get("penalty"):
        options = options | {"penalty": getattr(jg, penalty[0])(*penalty[1:])}

    def call() -> tuple[Any, Any]:
        fit = jg.fit_arrays(data["X"], data["y"], family, **options)
        return _answers(fit) if errors else (fit.coef.to_numpy(), None)

    return call


def linked(data: Data, family: str, link: str) -> Call:
    from jaxglm.core.families import as_family

    return fit_arrays(data, family if link == "logit" else dataclasses.replace(as_family(family), link=link))


def from_frame(data: Data, peer: bool) -> Call:
    frames: Any = {"X": _table(data)[0].copy(), "y": pd.Series(data["y"])}
    return sklearn(frames, "newton-cholesky", 1e-6) if peer else fit_arrays(frames, "bernoulli")


def formula(data: Data, n_labels: int, peer: bool = False) -> Call:
    table = _table(data)[0].assign(y=data["y"], x5=pd.Categorical(np.arange(len(data["y"])) % n_labels))
    text = "y ~ x0 + x1 + x2 + x3 + x4 + x5"
    if not peer:
        import jaxglm as jg

        return lambda: _answers(jg.fit(text, table, "bernoulli"))
    from glum import GeneralizedLinearRegressor

    def call() -> tuple[Any, Any]:
        model = GeneralizedLinearRegressor(
            family="binomial", alpha=0, formula=text, drop_first=True, gradient_tol=1e-6
        ).fit(table)
        return np.r_[model.intercept_, model.coef_], None

    return call


def predict(data: Data, n_rows: int, from_formula: bool, family: str, peer: bool = False) -> Call:
    (table, right), new = _table(data), np.resize(data["X"], (n_rows, data["X"].shape[1]))
    new = pd.DataFrame(new, columns=table.columns) if from_formula else new
    if not peer:
        import jaxglm as jg

        fit = (
            jg.fit(f"y ~ {right}", table.assign(y=data["y"]), family)
            if from_formula
            else jg.fit_arrays(data["X"], data["y"], family)
        )
        method = fit.predict
    elif from_formula:
        import statsmodels.formula.api as smf

        method = smf.logit(f"y ~ {right}", table.assign(y=data["y"])).fit(disp=0).predict
    else:
        from sklearn.linear_model import LogisticRegression

        method = LogisticRegression(C=np.inf, tol=1e-8).fit(data["X"], data["y"]).predict_proba

    def call() -> tuple[Any, Any]:
        found = [method(new) for _ in range(100 if n_rows == 1 else 1)]
        return np.ravel(found[0][:1])[-1:], None

    return call


def tool(data: Data, family: str, name: str) -> Call:
    """On a formula fit that is already made."""
    import jaxglm as jg

    table, right = _table(data)
    fit = jg.fit(f"y ~ {right}", table.assign(y=data["y"]), family)
    calls = {
        "confint": lambda: (jg.confint(fit).loc[fit.terms].to_numpy().ravel(), None),
        "drop1": lambda: (jg.drop1(fit).statistic, None),
        "step": lambda: (np.isin(fit.terms, jg.step(fit).terms).astype(float), None),
        "slopes": lambda: tuple(
            jg.marginal_effects(fit).groupby("variable").tail(1).iloc[:, :2].to_numpy().T[..., None]
        ),
    }
    return calls[name]


def path(data: Data, peer: bool) -> Call:
    """A Gaussian lasso at 50 strengths, with five folds."""
    alphas = np.geomspace(0.5, 5e-4, 50)
    if peer:
        from sklearn.linear_model import LassoCV

        return lambda: (
            [LassoCV(alphas=alphas, cv=5, tol=1e-6).fit(data["X"], data["y"]).mse_path_[0].mean() / 100],
            None,
        )
    import jaxglm as jg

    def call() -> tuple[Any, Any]:
        fit = jg.fit_arrays(data["X"], data["y"], "gaussian", penalty=jg.ElasticNet(alphas[0], 1))
        return [jg.penalty_path(fit, alphas).cv.deviance.iloc[0] / 100], None

    return call


def bootstrap(data: Data, n: int) -> Call:
    import jaxglm as jg

    fit = jg.fit_arrays(data["X"], data["y"], "cumulative")
    return lambda: (jg.bootstrap(fit, n, seed=0, progress=False).samples, np.tile(fit.se, (n, 1)))


def fit_groups(data: Data, family: str) -> Call:
    import jaxglm as jg

    table, right = _table(data)
    table = table.assign(y=data["y"], group=np.repeat(np.arange(len(data["sizes"])), data["sizes"]))
    return lambda: _answers(jg.fit_groups(f"y ~ {right}", table, family, by="group", progress=False))


def fit_outcomes(data: Data, family: str) -> Call:
    import jaxglm as jg

    (table, right), responses = _table(data), pd.DataFrame(data["Y"].T).add_prefix("y")
    table = pd.concat([table, responses], axis=1)
    return lambda: _answers(jg.fit_outcomes(f"~ {right}", table, family, list(responses), progress=False))


def scan(data: Data, family: str) -> Call:
    import jaxglm as jg

    def call() -> tuple[Any, Any]:
        found = jg.scan(jg.fit_arrays(data["X"], data["y"], family), data["G"].T, progress=False)
        return found[["estimate"]], found[["std_error"]]

    return call


def core_vmap(data: Data, plain: bool) -> Call:
    """`vmap` of `core.fit` over equal groups on the device, or of Newton steps on `jax.hessian`."""
    import jax

    import jaxglm as jg

    jax.config.update("jax_enable_x64", True)
    members = len(data["sizes"])
    X, y = jax.device_put((data["X"].reshape(members, -1, data["X"].shape[1]), data["y"].reshape(members, -1)))

    def one(X: Any, y: Any) -> tuple[Any, Any]:
        params, cov = _plain_newton(X, y, "cumulative", None, 6) if plain else jg.core.fit(X, y, "cumulative", 5)[:2]
        return params, cov.diagonal() ** 0.5

    batched = jax.jit(jax.vmap(one))
    return lambda: jax.device_get(batched(X, y))


def _plain_newton(X: Any, y: Any, family: str, weights: Any, steps: int) -> tuple[Any, Any]:
    import jax
    import jax.numpy as jnp

    import jaxglm as jg

    def loglik(params: Any) -> Any:
        return jg.core.loglik(params, X, y, family, weights=weights)

    def step(params: Any, _: None) -> tuple[Any, Any]:
        cov = jnp.linalg.inv(-jax.hessian(loglik)(params))
        return params + cov @ jax.grad(loglik)(params), cov

    intercepts = jnp.linspace(-1.0, 1.0, 4) if family == "cumulative" else jnp.zeros(1)
    params, covs = jax.lax.scan(step, jnp.concatenate([intercepts, jnp.zeros(X.shape[1])]), length=steps)
    return params, covs[-1]


def jax_hessian(data: Data, family: str) -> Call:
    """Newton steps on `jax.hessian` of the summed likelihood, under `vmap` if there are replicates."""
    import jax

    jax.config.update("jax_enable_x64", True)
    X, y, weights = jax.device_put((data["X"], data["y"], data.get("weights")))
    over = None if weights is None else 0
    fit = jax.jit(
        jax.vmap(
            lambda X, y, w: _plain_newton(X, y, family, w, 6)[0], (None, None, over), axis_size=None if over == 0 else 1
        )
    )
    return lambda: (np.asarray(fit(X, y, weights)), None)


def torch_lbfgs(data: Data) -> Call:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    X, y = torch.as_tensor(data["X"], device=device), torch.as_tensor(data["y"], device=device)
    n_splits = int(y.max())

    def call() -> tuple[Any, Any]:
        params = torch.zeros(X.shape[1] + 1, n_splits, dtype=X.dtype, device=device, requires_grad=True)
        optimiser = torch.optim.LBFGS(
            [params], max_iter=500, tolerance_grad=1e-8, tolerance_change=0, line_search_fn="strong_wolfe"
        )

        def loss() -> Any:
            optimiser.zero_grad()
            z = X @ params[1:] + params[0]
            if n_splits == 1:
                value = torch.nn.functional.binary_cross_entropy_with_logits(z[:, 0], y.to(X.dtype))
            else:
                value = torch.nn.functional.cross_entropy(torch.nn.functional.pad(z, (1, 0)), y)
            value.backward()
            return value

        optimiser.step(loss)
        return params.detach().cpu().numpy().ravel(), None

    return call


def sklearn(data: Data, solver: str, tol: float) -> Call:
    from sklearn.linear_model import LogisticRegression

    def call() -> tuple[Any, Any]:
        model = LogisticRegression(C=np.inf, solver=solver, tol=tol, max_iter=1000).fit(data["X"], data["y"])
        params = np.column_stack([model.intercept_, model.coef_])
        return (params if len(params) == 1 else params[1:] - params[0]).T.ravel(), None

    return call


def sklearn_other(data: Data, name: str, settings: dict[str, Any]) -> Call:
    from sklearn import linear_model

    def call() -> tuple[Any, Any]:
        model = getattr(linear_model, name)(**settings).fit(data["X"], data["y"])
        return np.r_[model.intercept_, model.coef_.ravel()], None

    return call


def glum(data: Data, family: str = "binomial", alpha: float = 0) -> Call:
    from glum import GeneralizedLinearRegressor

    def call() -> tuple[Any, Any]:
        model = GeneralizedLinearRegressor(family=family, alpha=alpha, l1_ratio=0.5 * bool(alpha), gradient_tol=1e-6)
        model.fit(data["X"], data["y"])
        return np.r_[model.intercept_, model.coef_], None

    return call


def firthmodels(data: Data) -> Call:
    from firthmodels import FirthLogisticRegression

    def call() -> tuple[Any, Any]:
        model = FirthLogisticRegression().fit(data["X"], data["y"])
        return np.r_[model.intercept_, model.coef_], None

    return call


def statsmodels(data: Data) -> Call:
    import statsmodels.api as sm

    X, model = sm.add_constant(data["X"]), sm.Logit if data["y"].max() == 1 else sm.MNLogit

    def call() -> tuple[Any, Any]:
        result = model(data["y"], X, check_rank=False).fit(disp=0)
        return result.params.ravel(), result.bse.ravel()

    return call


def small_formula(data: Data, peer: bool, new_sizes: bool) -> Call:
    """Three numbers and a factor. With `new_sizes`, each of 50 fits has a row count not seen before."""
    table = _table(data)[0].assign(y=data["y"])
    table["x3"] = pd.cut(table["x3"], [-9, -0.5, 0.5, 9], labels=list("abc")).astype(str)
    formula, sizes = "y ~ x3 + x0 + x1 + x2", itertools.count(len(table), -1 if new_sizes else 0)
    if peer:
        import statsmodels.formula.api as smf
    else:
        import jaxglm as jg

    def fit(rows: pd.DataFrame) -> tuple[Any, Any]:
        if not peer:
            return _answers(jg.fit(formula, rows, "bernoulli"))
        result = smf.logit(formula, rows).fit(disp=0)
        return result.params, result.bse

    return lambda: tuple(np.swapaxes([fit(table[: next(sizes)]) for _ in range(50)], 0, 1))


_FRESH = {
    False: "import jaxglm as jg; fit = jg.fit('y ~ x0 + x1', table, 'cumulative'); "
    "fit.summary(); slopes = fit.coef[4:]",
    True: "from statsmodels.miscmodels.ordinal_model import OrderedModel as Model; "
    "fit = Model(table.y, table[['x0', 'x1']], distr='logit').fit(method='bfgs', gtol=1e-7, disp=0); "
    "str(fit.summary()); slopes = fit.params[:2]",
}


def fresh_process(data: Data, peer: bool) -> Call:
    text = _table(data)[0].assign(y=data["y"]).to_csv(index=False)
    code = f"import sys, pandas; table = pandas.read_csv(sys.stdin); {_FRESH[peer]}; print(*slopes)"

    def call() -> tuple[Any, Any]:
        printed = subprocess.run([sys.executable, "-c", code], input=text, capture_output=True, text=True, check=True)
        return np.array(printed.stdout.split(), float), None

    return call


def plink(data: Data) -> Call:
    """The whole process, from its own packed format."""
    folder = tempfile.TemporaryDirectory()
    stem, people = str(Path(folder.name) / "study"), np.arange(len(data["y"])) + 1
    two_bits = np.array([3, 2, 0], np.uint8)[data["G"]].reshape(len(data["G"]), -1, 4)
    Path(f"{stem}.bed").write_bytes(
        b"\x6c\x1b\x01" + (two_bits << np.uint8([0, 2, 4, 6])).sum(axis=2, dtype=np.uint8).tobytes()
    )
    Path(f"{stem}.bim").write_text("".join(f"1 v{j} 0 {j + 1} A C\n" for j in range(len(data["G"]))))
    Path(f"{stem}.fam").write_text("".join(f"{i} {i} 0 0 0 {y + 1}\n" for i, y in zip(people, data["y"], strict=True)))
    covariates = pd.concat([pd.DataFrame({"FID": people, "IID": people}), _table(data)[0]], axis=1)
    covariates.to_csv(f"{stem}.cov", sep="\t", index=False)
    command = f"plink2 --bfile {stem} --covar {stem}.cov --out {stem} --glm hide-covar no-firth omit-ref cols=+beta"

    def call() -> tuple[Any, Any]:
        subprocess.run(command.split(), cwd=folder.name, capture_output=True, check=True)
        found = pd.read_csv(f"{stem}.PHENO1.glm.logistic", sep="\t")
        return found[["BETA"]], found[["SE"]]

    return call
