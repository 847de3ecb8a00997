"""Refusing, by name, a tool that has no meaning for a fit."""

from jaxglm.core.penalties import ElasticNet
from jaxglm.design.absent import no_rows
from jaxglm.design.limits import MAX_PARAMETERS
from jaxglm.errors import DataError
from jaxglm.model.result import Fit


def check_fit(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise DataError(f"The first argument must be a Fit, from fit or fit_arrays, not a {type(fit).__name__}.")


def require_errors(fit: Fit, tool: str) -> None:
    check_fit(fit)
    if isinstance(fit.penalty, ElasticNet):
        raise DataError(
            f"{tool} has no meaning with ElasticNet, whose estimates are shrunk. See penalty_path and bootstrap."
        )
    if (size := len(fit._estimate.params)) > MAX_PARAMETERS:
        raise DataError(f"The model has {size:,} parameters, over the limit of {MAX_PARAMETERS:,} for {tool}.")


def require_rows(fit: Fit, tool: str) -> None:
    check_fit(fit)
    if not fit._model.has_rows:
        raise no_rows(tool)


def require_likelihood(fit: Fit, tool: str, instead: str) -> None:
    """For a tool that takes the likelihood to be the right one. `instead` names what does not."""
    require_errors(fit, tool)
    model = fit._model
    if model.options.is_robust:
        cause = "cluster" if model.options.cov == "cluster" else "cov='sandwich'"
        cause = "sampling_weights" if model.totals.has_sampling else cause
        raise DataError(f"{tool} relies on the likelihood, so it is not valid with {cause}. Use {instead}.")


def require_probabilities(fit: Fit, tool: str) -> None:
    """For a tool that needs those of the fitted rows."""
    require_rows(fit, tool)
    if fit.status == "crossing":
        raise DataError(
            f"{tool} needs probabilities for every row, but this fit has crossing curves. Make fewer terms nonparallel."
        )


def require_finite(fit: Fit, tool: str) -> None:
    require_errors(fit, tool)
    if fit._estimate.limit is not None:
        raise DataError(f"{tool} needs finite estimates, and this fit is separated. Refit with penalty=jg.Firth().")
