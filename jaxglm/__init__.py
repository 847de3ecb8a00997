"""Binary, nominal, ordinal and count regression on JAX: exact Hessians, on CPU and GPU."""

import importlib

from jaxglm import core, datasets
from jaxglm.batch.bootstrap import bootstrap
from jaxglm.batch.fits import Fits
from jaxglm.batch.groups import fit_groups
from jaxglm.batch.outcomes import fit_outcomes
from jaxglm.batch.replicates import Bootstrap
from jaxglm.batch.scan import scan
from jaxglm.batch.stacked import fit_stacked
from jaxglm.batch.storage import load
from jaxglm.core.families import (
    AdjacentCategory,
    Bernoulli,
    Categorical,
    ContinuationRatio,
    Cumulative,
    Custom,
    Gaussian,
    Poisson,
)
from jaxglm.core.links import Link
from jaxglm.core.penalties import ElasticNet, Firth
from jaxglm.errors import ConvergenceError, DataError, Error, FitWarning
from jaxglm.inference.collinearity import vif
from jaxglm.inference.goodness import goodness_of_fit, r_squared
from jaxglm.inference.grid import grid
from jaxglm.inference.hauck_donner import hauck_donner
from jaxglm.inference.intervals import predict_interval
from jaxglm.inference.likelihood_ratio import anova, drop1
from jaxglm.inference.marginal import marginal_effects
from jaxglm.inference.parallelism import brant, parallel_test, relax
from jaxglm.inference.path import PenaltyPath, penalty_path
from jaxglm.inference.profile import confint
from jaxglm.inference.residuals import residuals
from jaxglm.inference.score import score_test
from jaxglm.inference.simulation import simulate
from jaxglm.inference.stepwise import step
from jaxglm.inference.wald import contrast, wald_test
from jaxglm.model.fitting import fit, fit_arrays
from jaxglm.model.result import Fit

__version__ = "0.2.0"

__all__ = [
    "AdjacentCategory",
    "Bernoulli",
    "Bootstrap",
    "Categorical",
    "ContinuationRatio",
    "ConvergenceError",
    "Cumulative",
    "Custom",
    "DataError",
    "ElasticNet",
    "Error",
    "Firth",
    "Fit",
    "FitWarning",
    "Fits",
    "Gaussian",
    "Link",
    "PenaltyPath",
    "Poisson",
    "anova",
    "bootstrap",
    "brant",
    "confint",
    "contrast",
    "core",
    "datasets",
    "drop1",
    "fit",
    "fit_arrays",
    "fit_groups",
    "fit_outcomes",
    "fit_stacked",
    "goodness_of_fit",
    "grid",
    "hauck_donner",
    "load",
    "marginal_effects",
    "parallel_test",
    "penalty_path",
    "predict_interval",
    "r_squared",
    "relax",
    "residuals",
    "scan",
    "score_test",
    "simulate",
    "step",
    "vif",
    "wald_test",
]


def __getattr__(name: str) -> object:
    """The optional parts are imported on first use."""
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"jaxglm.{name}")
    raise AttributeError(f"module 'jaxglm' has no attribute {name!r}")
