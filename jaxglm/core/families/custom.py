"""A likelihood that the user writes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.core.backend import namespace
from jaxglm.core.families.numeric import Draw, NumericFamily
from jaxglm.core.fingerprint import fingerprint
from jaxglm.errors import DataError


@dataclass(frozen=True, init=False, repr=False)
class Custom(NumericFamily):
    """A family given by JAX functions of one row. `eta` is a vector with an entry for each of `names`.

    The first predictor has the main formula and the offset. The others are constants, unless the option
    `formulas={name: "~ z"}` gives them terms.

    Args:
        loglik: `loglik(eta, y)`, a number. Every real `eta` should be allowed, so put positive quantities in logs.
        names: The names of the linear predictors; by default there is one.
        mean: `mean(eta)`, the expected response. Prediction and marginal effects need it.
        sample: `sample(key, eta)`, a random response. `simulate` and the parametric bootstrap need it.

    >>> import jax.numpy as jnp
    >>> import jaxglm as jg
    >>> exponential = jg.Custom(lambda eta, y: -eta[0] - y * jnp.exp(-eta[0]))
    >>> jg.fit("y ~ 1", {"y": [0.5, 1.0, 1.5]}, exponential).se.round(4).to_dict()
    {'Intercept': 0.5774}
    """

    row_loglik: Callable[[Array, Array], Any]
    names: tuple[str, ...]
    mean: Callable[[Array], Any] | None
    sample: Callable[[Array, Array], Any] | None

    title = "Custom"
    is_opaque = True

    def __init__(
        self,
        loglik: Callable[[Array, Array], Any],
        names: Sequence[str] | None = None,
        mean: Callable[[Array], Any] | None = None,
        sample: Callable[[Array, Array], Any] | None = None,
    ) -> None:
        names = ("eta",) if names is None else (names,) if isinstance(names, str) else tuple(names)
        if not names or len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
            raise DataError(f"names={names!r} should hold a different name for each linear predictor.")
        if not callable(loglik):
            raise DataError(f"loglik={loglik!r} should be a JAX function of eta and y.")
        vars(self).update(row_loglik=loglik, names=names, mean=mean, sample=sample)

    def n_predictors(self, n_levels: int) -> int:
        return len(self.names)

    @property
    def predictor_names(self) -> tuple[str, ...]:
        return self.names

    def fingerprint(self) -> str:
        def both(z: Array) -> tuple[Array, Any]:
            return self.loglik(z, z[0]), self.mean and self.expectation(z)

        return fingerprint(both, np.zeros((len(self.names), 1)))

    def intercept_names(self, levels: Sequence[str]) -> list[str]:
        return ["Intercept", *(f"{name}: Intercept" for name in self.other_predictors)]

    def loglik(self, z: Array, y: Array) -> Array:
        return self._each_row("loglik", self.row_loglik, z.T, y).astype(z.dtype)

    def has_limits(self, per_split: bool) -> bool:
        return False

    def start(self, observed: Any) -> Any:
        return namespace(observed).zeros(len(self.names), observed.dtype)

    def expectation(self, z: Array) -> Array:
        return self._each_row("mean", self.mean, z.T)

    def sampler(self, z: np.ndarray, dispersion: float) -> Draw:
        @jax.jit
        def sample_rows(seed: Array, z: Array) -> Array:
            keys = jax.random.split(jax.random.wrap_key_data(seed, impl="threefry2x32"), z.shape[1])
            return self._each_row("sample", self.sample, keys, z.T)

        return lambda generator: np.asarray(sample_rows(generator.integers(2**31, size=2, dtype=np.uint32), z))

    def check(self) -> None:
        """JAX would silently clamp an index past the end of `eta`, where NumPy raises."""
        try:
            with np.errstate(all="ignore"):
                self.row_loglik(np.zeros(len(self.names)), np.float64(1))  # pyright: ignore[reportArgumentType]
        except IndexError as error:
            raise DataError(f"loglik reads more predictors than names={list(self.names)} gives it: {error}") from error
        except Exception:  # tracing reports any other fault
            return

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [f"{self._label}(eta, {response}), with eta = ({', '.join(self.names)})", ""]

    @property
    def _label(self) -> str:
        return getattr(self.row_loglik, "__name__", "loglik").replace("<lambda>", "loglik")

    def _each_row(self, name: str, function: Callable[..., Any] | None, *arguments: Array) -> Array:
        if function is None:
            raise DataError(f"This needs the function {name}. Pass it as Custom(..., {name}=...).")
        try:
            return jax.vmap(lambda *row: jnp.reshape(function(*row), ()))(*arguments)
        except (TypeError, ValueError) as error:
            raise DataError(
                f"{name} must be a JAX function that gives one number for one row, where eta has an entry for each of "
                f"{list(self.names)}. Use jax.numpy, and jnp.where in place of if. {error}"
            ) from error

    def __repr__(self) -> str:
        return f"Custom({self._label}, names={self.names!r})"
