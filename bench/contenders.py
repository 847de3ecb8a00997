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
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from bench.data import Data

Call = Callable[[], tuple[Any, Any]]


def imported_jaxglm() -> ModuleType:
    """With every public name, which the package would otherwise import on first use, inside the timed call."""
    import jaxglm

    for name in jaxglm.__all__:
        getattr(jaxglm, name)
    return jaxglm


def table_of(data: Data) -> tuple[pd.DataFrame, str]:
    table = pd.DataFrame(data["X"]).add_prefix("x")
    return table, " + ".join(table.columns)


def _answers(result: Any) -> tuple[Any, Any]:
    return result.coef.to_numpy(), result.se.to_numpy()


def fit_arrays(data: Data, family: Any) -> Call:
    jg = imported_jaxglm()
    return lambda: _answers(jg.fit_arrays(data["X"], data["y"], family))


def model(data: Data, family: str, options: dict[str, Any], errors: bool = True) -> Call:
    """`penalty` is given as the name of its class and its arguments."""
    jg = imported_jaxglm()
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
    frames: Any = {"X": table_of(data)[0].copy(), "y": pd.Series(data["y"])}
    return sklearn(frames, "newton-cholesky", 1e-6) if peer else fit_arrays(frames, "bernoulli")


def formula(data: Data, n_labels: int, peer: bool = False) -> Call:
    table = table_of(data)[0].assign(y=data["y"], x5=pd.Categorical(np.arange(len(data["y"])) % n_labels))
    text = "y ~ x0 + x1 + x2 + x3 + x4 + x5"
    if not peer:
        jg = imported_jaxglm()
        return lambda: _answers(jg.fit(text, table, "bernoulli"))
    from glum import GeneralizedLinearRegressor

    def call() -> tuple[Any, Any]:
        model = GeneralizedLinearRegressor(
            family="binomial", alpha=0, formula=text, drop_first=True, gradient_tol=1e-6
        ).fit(table)
        return np.r_[model.intercept_, model.coef_], None

    return call


def predict(data: Data, n_rows: int, from_formula: bool, family: str, peer: bool = False) -> Call:
    (table, right), new = table_of(data), np.resize(data["X"], (n_rows, data["X"].shape[1]))
    new = pd.DataFrame(new, columns=table.columns) if from_formula else new
    if not peer:
        jg = imported_jaxglm()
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
        found = [method(new) for _ in range(100 if n_rows == 1 else 1)][-1]
        return found[:, 1] if peer and found.shape[1:] == (2,) else found, None

    return call


def tool(data: Data, family: str, name: str) -> Call:
    """On a formula fit that is already made."""
    jg = imported_jaxglm()
    table, right = table_of(data)
    fit = jg.fit(f"y ~ {right}", table.assign(y=data["y"]), family)

    def slopes() -> tuple[Any, Any]:
        """A row for each variable. Of two levels, R gives only the event's."""
        found = jg.marginal_effects(fit).iloc[:, :2].to_numpy().T.reshape(2, len(fit.terms), -1)
        return tuple(found[..., -1:] if family == "bernoulli" else found)

    calls = {
        "confint": lambda: (jg.confint(fit).loc[fit.terms], None),
        "drop1": lambda: (jg.drop1(fit).statistic, None),
        "step": lambda: (np.isin(fit.terms, jg.step(fit).terms).astype(float), None),
        "slopes": slopes,
    }
    return calls[name]


def path(data: Data, peer: bool) -> Call:
    """A Gaussian lasso at 50 strengths, with five folds. The answer is each one's coefficients and held-out error."""
    X, y, alphas = data["X"], data["y"], np.geomspace(0.5, 5e-4, 50)
    if not peer:
        jg = imported_jaxglm()

        def ours() -> tuple[Any, Any]:
            found = jg.penalty_path(jg.fit_arrays(X, y, "gaussian", penalty=jg.ElasticNet(alphas[0], 1)), alphas)
            return np.column_stack([found.coef, found.cv.deviance]), None

        return ours
    from sklearn.linear_model import LassoCV, lasso_path
    from sklearn.model_selection import PredefinedSplit

    # LassoCV keeps no path for the whole table, so it is given that for free. Its folds are jaxglm's.
    slopes = lasso_path(X - X.mean(axis=0), y - y.mean(), alphas=alphas, tol=1e-6)[1].T
    coef = np.column_stack([y.mean() - slopes @ X.mean(axis=0), slopes])
    folds = list(PredefinedSplit(np.random.default_rng(0).permutation(len(y)).argsort() % 5).split())

    def theirs() -> tuple[Any, Any]:
        errors = LassoCV(alphas=alphas, cv=folds, tol=1e-6).fit(X, y).mse_path_
        return np.column_stack([coef, errors.mean(axis=1)]), None

    return theirs


def bootstrap(data: Data, n: int) -> Call:
    jg = imported_jaxglm()
    fit = jg.fit_arrays(data["X"], data["y"], "cumulative")
    return lambda: (jg.bootstrap(fit, n, seed=0, progress=False).samples, np.tile(fit.se, (n, 1)))


def fit_groups(data: Data, family: str) -> Call:
    jg = imported_jaxglm()
    table, right = table_of(data)
    table = table.assign(y=data["y"], group=np.repeat(np.arange(len(data["sizes"])), data["sizes"]))
    return lambda: _answers(jg.fit_groups(f"y ~ {right}", table, family, by="group", progress=False))


def fit_outcomes(data: Data, family: str) -> Call:
    jg = imported_jaxglm()
    (table, right), responses = table_of(data), pd.DataFrame(data["Y"].T).add_prefix("y")
    table = pd.concat([table, responses], axis=1)
    return lambda: _answers(jg.fit_outcomes(f"~ {right}", table, family, list(responses), progress=False))


def scan(data: Data, family: str) -> Call:
    """By Wald's test, which is what the peers compute."""
    jg = imported_jaxglm()

    def call() -> tuple[Any, Any]:
        found = jg.scan(jg.fit_arrays(data["X"], data["y"], family), data["G"].T, "wald", progress=False)
        return found[["estimate"]], found[["std_error"]]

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
    table = table_of(data)[0].assign(y=data["y"])
    table["x3"] = pd.cut(table["x3"], [-9, -0.5, 0.5, 9], labels=list("abc")).astype(str)
    formula, sizes = "y ~ x3 + x0 + x1 + x2", itertools.count(len(table), -1 if new_sizes else 0)
    if peer:
        import statsmodels.formula.api as smf
    else:
        jg = imported_jaxglm()

    def fit(rows: pd.DataFrame) -> tuple[Any, Any]:
        if not peer:
            return _answers(jg.fit(formula, rows, "bernoulli"))
        result = smf.logit(formula, rows).fit(disp=0)
        return result.params, result.bse

    return lambda: tuple(np.swapaxes([fit(table[: next(sizes)]) for _ in range(50)], 0, 1))


_SCRIPTS = {
    False: "import jaxglm as jg; fit = jg.fit('y ~ x0 + x1', table, 'cumulative'); "
    "fit.summary(); slopes = fit.coef[4:]",
    True: "from statsmodels.miscmodels.ordinal_model import OrderedModel as Model; "
    "fit = Model(table.y, table[['x0', 'x1']], distr='logit').fit(method='bfgs', gtol=1e-7, disp=0); "
    "str(fit.summary()); slopes = fit.params[:2]",
}


def whole_script(data: Data, peer: bool) -> Call:
    text = table_of(data)[0].assign(y=data["y"]).to_csv(index=False)
    code = f"import sys, pandas; table = pandas.read_csv(sys.stdin); {_SCRIPTS[peer]}; print(*slopes)"

    def call() -> tuple[Any, Any]:
        printed = subprocess.run([sys.executable, "-c", code], input=text, capture_output=True, text=True, check=True)
        return np.array(printed.stdout.split(), float), None

    return call


def plink_files(data: Data, folder: Path) -> str:
    """Write the study for PLINK, and return the stem of its files."""
    stem, people = str(folder / "study"), np.arange(len(data["y"])) + 1
    two_bits = np.array([3, 2, 0], np.uint8)[data["G"]].reshape(len(data["G"]), -1, 4)
    Path(f"{stem}.bed").write_bytes(
        b"\x6c\x1b\x01" + (two_bits << np.uint8([0, 2, 4, 6])).sum(axis=2, dtype=np.uint8).tobytes()
    )
    Path(f"{stem}.bim").write_text("".join(f"1 v{j} 0 {j + 1} A C\n" for j in range(len(data["G"]))))
    Path(f"{stem}.fam").write_text("".join(f"{i} {i} 0 0 0 {y + 1}\n" for i, y in zip(people, data["y"], strict=True)))
    covariates = pd.concat([pd.DataFrame({"FID": people, "IID": people}), table_of(data)[0]], axis=1)
    covariates.to_csv(f"{stem}.cov", sep="\t", index=False)
    return stem


def plink(data: Data) -> Call:
    """The whole process, from its own packed format."""
    folder = tempfile.TemporaryDirectory()
    stem = plink_files(data, Path(folder.name))
    test = "--glm hide-covar firth-fallback omit-ref cols=+beta"
    command = f"plink2 --bfile {stem} --covar {stem}.cov --out {stem} {test}"

    def call() -> tuple[Any, Any]:
        subprocess.run(command.split(), cwd=folder.name, capture_output=True, check=True)
        found = pd.read_csv(f"{stem}.PHENO1.glm.logistic.hybrid", sep="\t")
        return found[["BETA"]], found[["SE"]]

    return call
