"""Binary, nominal and ordinal regression on JAX: exact Hessians, on CPU and GPU."""

from jaxglm import core, datasets
from jaxglm.batch.bootstrap import bootstrap
from jaxglm.batch.fits import Fits
from jaxglm.batch.groups import fit_groups
from jaxglm.batch.outcomes import fit_outcomes
from jaxglm.batch.replicates import Bootstrap
from jaxglm.batch.scan import scan
from jaxglm.batch.stacked import fit_stacked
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
from jaxglm.model.fitting import fit, fit_arrays
from jaxglm.model.result import Fit

__version__ = "0.1.0"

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
    "Poisson",
    "bootstrap",
    "core",
    "datasets",
    "fit",
    "fit_arrays",
    "fit_groups",
    "fit_outcomes",
    "fit_stacked",
    "scan",
]
