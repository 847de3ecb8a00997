"""Refusing, by name, a tool that has no meaning for a fit."""

from jaxglm.core.penalties import ElasticNet
from jaxglm.errors import DataError
from jaxglm.formula.limits import MAX_PARAMETERS
from jaxglm.results.fit import Fit


def check_fit(fit: object) -> None:
    """Refuse anything but a `Fit`. Each of the functions below starts with this."""
    if not isinstance(fit, Fit):
        raise DataError(f"The first argument must be a Fit, from fit or fit_arrays, not a {type(fit).__name__}.")


def require_errors(fit: Fit, tool: str) -> None:
    """Refuse a fit that has no covariance."""
    check_fit(fit)
    if isinstance(fit.penalty, ElasticNet):
        raise DataError(
            f"{tool} has no meaning with ElasticNet, whose estimates are shrunk. See penalty_path and bootstrap."
        )
    if fit.status == "boundary":
        raise DataError(f"{tool} is not valid for a maximum on the boundary. Use bootstrap, or the default link.")
    if (size := len(fit.inner.estimate.params)) > MAX_PARAMETERS:
        raise DataError(f"The model has {size:,} parameters, over the limit of {MAX_PARAMETERS:,} for {tool}.")


def require_likelihood(fit: Fit, tool: str, instead: str) -> None:
    """Refuse a fit whose likelihood is not taken to be the right one. `instead` names a tool that allows for that."""
    require_errors(fit, tool)
    model = fit.inner.model
    if model.options.is_robust:
        cause = "cluster" if model.options.cov == "cluster" else "cov='sandwich'"
        cause = "sampling_weights" if model.is_survey else cause
        raise DataError(f"{tool} relies on the likelihood, so it is not valid with {cause}. Use {instead}.")


def require_probabilities(fit: Fit, tool: str) -> None:
    """Refuse a fit that lacks its rows, or has no probabilities for some of them."""
    check_fit(fit)
    fit.inner.problem_for(tool)
    if fit.status == "crossing":
        raise DataError(
            f"{tool} needs probabilities for every row, but this fit has crossing curves. Make fewer terms nonparallel."
        )


def require_finite(fit: Fit, tool: str) -> None:
    """Refuse a fit that has no covariance, or is separated."""
    require_errors(fit, tool)
    if fit.inner.estimate.cone is not None:
        raise DataError(f"{tool} needs finite estimates, and this fit is separated. Refit with penalty=jg.Firth().")
