import os
import sys
import tempfile

import jax
import matplotlib as mpl
import pytest
from hypothesis import HealthCheck, settings

mpl.use("agg")
# Most of the time is compilation, and the tables are too small to repay well-tuned machine code.
_QUICK = ["backend_optimization_level=0", "llvm_disable_expensive_passes=true", "cpu_parallel_codegen_split_count=1"]
_QUICK += ["cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11))
os.environ.setdefault("XLA_FLAGS", " ".join(f"--xla_{flag}" for flag in _QUICK))
# Two devices exercise the code that spreads work over several.
jax.config.update("jax_num_cpu_devices", 2)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """The tests keep their compiled programs in a folder of their own, which the workers inherit."""
    if "JAXGLM_TEST_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAXGLM_TEST_CACHE"] = folder.name
    os.environ["JAXGLM_CACHE"] = os.environ["JAXGLM_TEST_CACHE"]


@pytest.fixture(autouse=True)
def no_figures_left():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one for each program compiled."""
    seen = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
