"""Compile the common programs ahead, for container images and workers: `python -m jaxglm.precompile`."""

import argparse
import itertools
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
import pandas as pd

import jaxglm as jg
from jaxglm.core.families import Family, as_family
from jaxglm.core.families.base import LinkedFamily
from jaxglm.engine import program_cache
from jaxglm.engine.placement import cpu_count


def rehearse(family: Family, n_levels: int, n_rows: int, n_columns: int, dtype: str) -> None:
    """Fit and predict on a made-up table. A program depends on the shape of the data, not on their values."""
    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.normal(size=(n_rows, n_columns))).add_prefix("x")
    formula = "y ~ " + " + ".join(map(str, data))
    data["y"] = pd.qcut(data["x0"] + generator.logistic(size=n_rows), n_levels, labels=False)
    fit = jg.fit(formula, data, family, dtype="float32" if dtype == "float32" else "float64")
    str(fit.summary())
    fit.predict()
    fit.predict(data[:1])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m jaxglm.precompile",
        description="Compile the programs that fit and predict, for each combination of the values given.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    families = ["bernoulli", "categorical", "cumulative", "poisson", "gaussian"]
    parser.add_argument("--families", nargs="+", default=families, help="names, with any link as in bernoulli:probit")
    parser.add_argument("--columns", nargs="+", type=int, default=[4, 8, 12, 16, 24, 32], help="less the intercept")
    parser.add_argument("--levels", nargs="+", type=int, default=[3, 4, 5], help="of a nominal or ordinal response")
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 100_000], help="of the table")
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64", help="of the fits")
    chosen = parser.parse_args(arguments)
    if min(chosen.columns) < 1 or min(chosen.levels) < 2 or min(chosen.rows) < max(chosen.levels):
        parser.error("A model needs a column, two levels, and a row for each level.")
    if jax.config.values["jax_compilation_cache_dir"]:
        parser.error("Nothing is stored while JAX's own cache is on. Unset JAX_COMPILATION_CACHE_DIR.")
    if not program_cache.is_writable():
        parser.error(f"Nothing can be stored. Set {program_cache.VARIABLE} to a folder that only you can write to.")

    models = [
        (family, n_levels, n_rows, n_columns, chosen.dtype)
        for n_rows, n_columns, family in itertools.product(chosen.rows, chosen.columns, map(_family, chosen.families))
        for n_levels in ([2] if family.fixed_levels or family.numeric else chosen.levels)
    ]
    # XLA compiles outside Python's lock, so threads keep every core busy.
    with warnings.catch_warnings(action="ignore", category=jg.FitWarning), ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(lambda model: rehearse(*model), models))
    print(f"The programs of {len(models)} models are in {program_cache.folder()}.")


def _family(text: str) -> Family:
    name, _, link = text.partition(":")
    family = as_family(name)
    if link and not isinstance(family, LinkedFamily):
        raise jg.DataError(f"The family {name!r} has no choice of link.")
    return replace(family, link=link) if link else family


if __name__ == "__main__":
    try:
        main()
    except jg.Error as error:
        sys.exit(str(error))
