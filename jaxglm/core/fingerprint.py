"""Telling when a user's function has changed, as when a variable that it reads gets a new value."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def fingerprint(function: Callable[..., Any], *arguments: Any) -> str:
    """Of what `function` computes now. Compiled programs are kept under it, so that none goes stale."""
    # A new wrapper, as JAX would remember its first trace of the function itself.
    traced = jax.make_jaxpr(lambda *values: function(*values))(*arguments)
    digest = hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", str(traced)).encode())
    for constant in traced.consts:
        digest.update(np.asarray(constant).tobytes())
    return digest.hexdigest()
