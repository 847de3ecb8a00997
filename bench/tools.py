"""The first and the second call of every inference tool: python -m bench.tools [TOOL ...].

Each runs in a new process, on a fit of 2,000 x 5 that is already made.
"""

import sys

from bench import contenders, data
from bench.rows.row import Row, Source
from bench.runner import duration, measure

#: Each takes the package, a cumulative fit, and a smaller fit or some candidates.
TOOLS = {
    "anova": lambda jg, fit, smaller: jg.anova(smaller, fit),
    "bootstrap": lambda jg, fit, _: jg.bootstrap(fit, 2000, seed=0, progress=False).confint(method="bca"),
    "brant": lambda jg, fit, _: jg.brant(fit),
    "confint": lambda jg, fit, _: jg.confint(fit),
    "contrast": lambda jg, fit, _: jg.contrast(fit, "x0 - x1"),
    "drop1": lambda jg, fit, _: jg.drop1(fit),
    "goodness_of_fit": lambda jg, fit, _: jg.goodness_of_fit(fit),
    "grid": lambda jg, fit, _: jg.grid(fit, {"x0": None}),
    "hauck_donner": lambda jg, fit, _: jg.hauck_donner(fit),
    "marginal_effects": lambda jg, fit, _: jg.marginal_effects(fit),
    "parallel_test": lambda jg, fit, _: jg.parallel_test(fit),
    "penalty_path": lambda jg, fit, _: jg.penalty_path(fit),
    "predict_interval": lambda jg, fit, _: jg.predict_interval(fit),
    "r_squared": lambda jg, fit, _: jg.r_squared(fit),
    "relax": lambda jg, fit, _: jg.relax(fit, ["x0"]),
    "residuals": lambda jg, fit, _: jg.residuals(fit, "quantile", seed=0),
    "scan": lambda jg, fit, candidates: jg.scan(fit, candidates, progress=False),
    "score_test": lambda jg, fit, _: jg.score_test(fit, "x0:x1"),
    "simulate": lambda jg, fit, _: jg.simulate(fit, 100, seed=0),
    "step": lambda jg, fit, _: jg.step(fit),
    "vif": lambda jg, fit, _: jg.vif(fit),
    "wald_test": lambda jg, fit, _: jg.wald_test(fit, "x0 = x1"),
}


def prepared(arrays: data.Data, name: str) -> contenders.Call:
    jg, (table, right) = contenders.imported_jaxglm(), contenders.table_of(arrays)
    table = table.assign(y=arrays["y"])
    formula = "y ~ I(x0 > 0) + I(x1 > 0)" if name == "goodness_of_fit" else f"y ~ {right}"
    fit = jg.fit(formula, table, "cumulative", penalty=jg.ElasticNet(0.01, 1) if name == "penalty_path" else None)
    second = jg.fit("y ~ x0", table, "cumulative") if name == "anova" else arrays["G"].T

    def call() -> tuple[None, None]:
        TOOLS[name](jg, fit, second)
        return None, None

    return call


if __name__ == "__main__":
    print("| Tool | Empty cache | Filled cache | Second call | Within 1.25 times that, plus 0.15 s |")
    print("|---|--:|--:|--:|---|")
    for name in sys.argv[1:] or TOOLS:
        source = Source(data.genotypes, 2000, 5, 200, "ordinal")
        result = measure(Row(name, source, ("bench.tools:prepared", name), []), [])
        cells = " | ".join(map(duration, (result.empty, result.first, result.second)))
        print(f"| `{name}` | {cells} | {'yes' if result.starts_quickly else '**no**'} |", flush=True)
