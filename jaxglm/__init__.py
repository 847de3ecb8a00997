"""Binary, nominal, ordinal and count regression on JAX: exact Hessians, on CPU and GPU."""

import lazy_loader

__version__ = "0.3.0.dev0"

# Each name is imported on first use, from where `__init__.pyi` says that it is.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name not in ("plot", "sklearn")]  # they need extras
