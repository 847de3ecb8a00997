"""Plots on matplotlib. Each takes optional axes and returns them."""

from jaxglm.errors import needs_extra

with needs_extra("plot"):
    from jaxglm.plot.coefficients import bootstrap, forest, penalty_path, split_slopes
    from jaxglm.plot.predictions import latent, probabilities
    from jaxglm.plot.quantiles import residual_qq, scan_qq
    from jaxglm.plot.scans import manhattan, volcano

__all__ = [
    "bootstrap",
    "forest",
    "latent",
    "manhattan",
    "penalty_path",
    "probabilities",
    "residual_qq",
    "scan_qq",
    "split_slopes",
    "volcano",
]
