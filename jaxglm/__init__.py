"""Binary, nominal and ordinal regression on JAX: exact Hessians, on CPU and GPU."""

from jaxglm import core, datasets
from jaxglm.core.families import AdjacentCategory, Bernoulli, Categorical, ContinuationRatio, Cumulative
from jaxglm.errors import ConvergenceError, DataError, Error, FitWarning
from jaxglm.model.fitting import fit, fit_arrays
from jaxglm.model.result import Fit

__version__ = "0.1.0"

__all__ = [
    "AdjacentCategory",
    "Bernoulli",
    "Categorical",
    "ContinuationRatio",
    "ConvergenceError",
    "Cumulative",
    "DataError",
    "Error",
    "Fit",
    "FitWarning",
    "core",
    "datasets",
    "fit",
    "fit_arrays",
]
