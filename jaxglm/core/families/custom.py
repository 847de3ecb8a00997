"""A likelihood that the user writes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.families.numeric import Draw, NumericFamily
from jaxglm.core.snapshot import FunctionChange, UserFunction
from jaxglm.errors import DataError

_EXAMPLE_KEY = jax.ShapeDtypeStruct((), jax.random.key_dtype("threefry2x32"))


@dataclass(frozen=True, init=False, repr=False)
class Custom(NumericFamily):
    """A family of your own, given by JAX functions of one row: `log P(y given x) = loglik(eta, y)`.

    `eta` is a vector with a linear predictor for each of `names`. The first is `intercept + x'b + offset`. The others
    are constants, unless the option `formulas={name: "~ z"}` gives them terms. The functions, and any variables that
    they read, are read at each call that is passed the family.

    Args:
        loglik: `loglik(eta, y)`, a number. Every real `eta` should be allowed, so put positive quantities in logs.
        names: The names of the linear predictors; by default there is one.
        mean: `mean(eta)`, the expected response. Prediction and marginal effects need it.
        sample: `sample(key, eta)`, a random response. `simulate` and the parametric bootstrap need it.

    Examples:
        An exponential distribution whose mean is `exp(eta[0])`, at an intercept and a slope of 0.

        >>> import jax.numpy as jnp
        >>> import jaxglm as jg
        >>> exponential = jg.Custom(lambda eta, y: -eta[0] - y * jnp.exp(-eta[0]))
        >>> print(jg.core.loglik([0.0, 0.0], [[1.0], [2.0]], [0.5, 1.5], exponential))
        -2.0
    """

    row_loglik: UserFunction
    names: tuple[str, ...]
    mean: UserFunction | None
    sample: UserFunction | None

    title = "Custom"
    is_opaque = True

    def __init__(
        self,
        loglik: UserFunction,
        names: Sequence[str] | None = None,
        mean: UserFunction | None = None,
        sample: UserFunction | None = None,
    ) -> None:
        names = ("eta",) if names is None else (names,) if isinstance(names, str) else tuple(names)
        if not names or len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
            raise DataError(f"names={names!r} should hold a different name for each linear predictor.")
        if not callable(loglik):
            raise DataError(f"loglik={loglik!r} should be a JAX function of eta and y.")
        vars(self).update(row_loglik=loglik, names=names, mean=mean, sample=sample)

    @property
    def predictor_names(self) -> tuple[str, ...]:
        return self.names

    def with_functions(self, change: FunctionChange) -> "Custom":
        eta, key = np.zeros(len(self.names)), _EXAMPLE_KEY
        with self._explained("loglik"):
            loglik = change(self.row_loglik, (eta, eta[0]))
        with self._explained("mean"):
            mean = self.mean and change(self.mean, (eta,))
        with self._explained("sample"):
            sample = self.sample and change(self.sample, (key, eta))
        return Custom(loglik, self.names, mean, sample)

    def information_scale(self, mean: Scalar) -> Scalar:
        # It is not known, and to guess low only tightens the tolerance.
        return namespace(mean).minimum(1, abs(mean) + (mean == 0))

    def relative_loglik(self, z: Array, y: Array) -> Array:
        return self._each_row("loglik", self.row_loglik, z.T, y).astype(z.dtype)

    def start(self, observed: Array) -> Array:
        return namespace(observed).zeros(len(self.names), observed.dtype)

    def further_starts(self, mean: Scalar, spread: Scalar) -> list[Array]:
        """The first predictor may be the mean or its log, and the others may be the log of a spread."""
        xp, is_first = namespace(mean), np.arange(len(self.names)) == 0
        log_mean, log_spread = (xp.log(abs(value) + (value == 0)) for value in (mean, spread))
        return [xp.where(is_first, *pair) for pair in ((mean, log_spread), (log_mean, 0), (mean, 2 * log_spread))]

    def expectation(self, z: Array) -> Array:
        return self._each_row("mean", self.mean, z.T).astype(z.dtype)

    def sampler(self, z: np.ndarray, dispersion: Scalar) -> Draw:
        @jax.jit
        def sample_rows(seed: jax.Array, z: Array) -> Array:
            return self.draw(jax.random.wrap_key_data(seed, impl="threefry2x32"), z, dispersion)

        return lambda generator: np.asarray(sample_rows(generator.integers(2**31, size=2, dtype=np.uint32), z))

    def draw(self, key: jax.Array, z: Array, dispersion: Scalar) -> Array:
        return self._each_row("sample", self.sample, jax.random.split(key, z.shape[1]), z.T)

    def check(self) -> None:
        """JAX would silently clamp an index past the end of `eta`, where NumPy raises."""
        try:
            with np.errstate(all="ignore"):
                self.row_loglik(np.zeros(len(self.names)), np.float64(1))
        except IndexError as error:
            raise DataError(f"loglik reads more predictors than names={list(self.names)} gives it: {error}") from error
        except Exception:  # tracing reports any other fault
            return

    def equation(self, response: str, levels: Sequence[str]) -> list[str]:
        return [f"{self._label}(eta, {response}), with eta = ({', '.join(self.names)})", ""]

    @property
    def _label(self) -> str:
        return getattr(getattr(self.row_loglik, "source", self.row_loglik), "__name__", "loglik").replace(
            "<lambda>", "loglik"
        )

    def _each_row(self, name: str, function: UserFunction | None, *arguments: Array) -> Array:
        if function is None:
            raise DataError(f"This needs the function {name}. Pass it as Custom(..., {name}=...).")
        with self._explained(name):
            return jax.vmap(lambda *row: jnp.reshape(function(*row), ()))(*arguments)

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        try:
            yield
        except DataError:
            raise
        except (TypeError, ValueError) as error:
            raise DataError(
                f"{name} must be a JAX function that gives one number for one row, where eta has an entry for each of "
                f"{list(self.names)}. Use jax.numpy, and jnp.where in place of if. {error}"
            ) from error

    def __repr__(self) -> str:
        return f"Custom({self._label}, names={self.names!r})"
