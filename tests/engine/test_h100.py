"""What XLA makes of each kind of program for an H100. Nothing runs on one, so this says nothing of time."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.engine import workloads

pytestmark = pytest.mark.xdist_group("h100")

#: The most that a program may have of each. Scratch memory is a share of `Placement.working_bytes()`.
LIMITS = {"tf32_products": 0, "compare_and_swaps": 0, "scratch_share": 1}


@pytest.fixture(scope="module")
def programs():
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    if not (find_spec("jax_cuda13_plugin") or find_spec("jax_cuda12_plugin")):
        pytest.skip("JAX's CUDA wheels are missing: install jax-cuda13-plugin and jax-cuda13-pjrt at JAX's version.")
    if not shutil.which("ptxas", path=toolkit / "bin"):
        pytest.skip(f"There is no CUDA toolkit with ptxas in {toolkit}: set CUDA_HOME.")
    environment = {
        "JAX_PLATFORMS": "cpu",
        "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
        "JAX_ENABLE_COMPILATION_CACHE": "false",  # a cached program would leave nothing to examine
        "JAXGLM_CACHE": "off",
        "XLA_FLAGS": f"--xla_gpu_autotune_level=0 --xla_gpu_cuda_data_dir={toolkit}",  # tuning needs the card
    }
    command, root = [sys.executable, "-m", "tests.engine.for_h100"], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_every_workload_has_programs(programs):
    expected = {"control", "core", *(workload.__name__ for workload in workloads.ALL)}
    assert {program["workload"] for program in programs} == expected


@pytest.mark.parametrize("fault", LIMITS)
def test_only_the_control_is_over_the_limit(fault, programs):
    over = [program for program in programs if program[fault] > LIMITS[fault]]
    assert [program["workload"] for program in over] == ["control"], over
