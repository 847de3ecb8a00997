from . import core, datasets, plot, sklearn
from .api import fit, fit_arrays, fit_groups, fit_outcomes, fit_stacked, load
from .core.families import (
    AdjacentCategory,
    Bernoulli,
    Beta,
    Categorical,
    ContinuationRatio,
    Cumulative,
    Custom,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Poisson,
    Tweedie,
    ZeroInflated,
)
from .core.links import Link
from .core.penalties import ElasticNet, Firth
from .errors import ConvergenceError, DataError, Error, FitWarning
from .inference.bootstrap import bootstrap
from .inference.collinearity import vif
from .inference.goodness import goodness_of_fit, r_squared
from .inference.grid import grid
from .inference.hauck_donner import hauck_donner
from .inference.intervals import predict_interval
from .inference.likelihood_ratio import anova, drop1
from .inference.marginal import marginal_effects
from .inference.parallelism import brant, parallel_test, relax
from .inference.path import PenaltyPath, penalty_path
from .inference.profile import confint
from .inference.replicates import Bootstrap
from .inference.residuals import residuals
from .inference.scan.call import scan
from .inference.scan.threshold import scan_threshold
from .inference.score import score_test
from .inference.simulation import simulate
from .inference.stepwise import step
from .inference.wald import contrast, wald_test
from .results.fit import Fit
from .results.fits import Fits

__version__: str

__all__ = [
    "AdjacentCategory",
    "Bernoulli",
    "Beta",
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
    "Gamma",
    "Gaussian",
    "Link",
    "NegativeBinomial",
    "PenaltyPath",
    "Poisson",
    "Tweedie",
    "ZeroInflated",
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
    "plot",
    "predict_interval",
    "r_squared",
    "relax",
    "residuals",
    "scan",
    "scan_threshold",
    "score_test",
    "simulate",
    "sklearn",
    "step",
    "vif",
    "wald_test",
]
