"""Run the workloads down the accelerator's branches on a CPU, and compile each of their programs for an H100.

`python -m tests.engine.for_h100 [WORKLOAD ...]` prints a line of JSON for each program. It needs the environment that
test_h100.py gives it, and no GPU.
"""

import json
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.experimental import topologies

import jaxglm as jg
from jaxglm.core import backend
from jaxglm.engine.placement import Placement, cpu_count
from jaxglm.engine.programs import Program
from tests.engine import workloads

#: A CPU device passes for a card of 2 GiB, whose working memory this many rows would overrun if nothing bounded it.
N_ROWS = 2**18
DESCRIPTION = Path(__file__).with_name("h100.txtpb").read_text()
CARD = topologies.get_topology_desc(platform="cuda", target_config=DESCRIPTION, topology="1x1x1").devices[0]


def examine(workload, name, lowered):
    with tempfile.TemporaryDirectory() as folder:
        kernels = {"xla_dump_emitter_re": "ptx|llvm"} if jax.__version_info__ >= (0, 11) else {}
        lowered.compile({"xla_dump_to": folder, **kernels})

        def dumped(ending):
            return "\n".join(path.read_text() for path in Path(folder).glob(f"*{ending}"))

        products = re.findall(r".*= \(?f32.*(?:__cublas| dot\().*", dumped("gpu_after_optimizations.txt"))
        scratch = re.findall(r"allocation \d+: size (\d+),.*preallocated-temp", dumped("buffer-assignment.txt"))
        facts = {
            "workload": workload,
            "program": name,
            "tf32_products": sum("highest" not in product.lower() for product in products),
            "compare_and_swaps": len(re.findall(r"\batom\.[\w.]*cas\b", dumped(".ptx"))),
            "scratch_share": sum(map(int, scratch)) / Placement.choose().working_bytes(),
        }
    sys.stdout.write(json.dumps(facts) + "\n")
    sys.stdout.flush()


def programs_of(workload):
    """The programs that the workload calls."""
    needed, build = {}, Program._executable

    def recording(program, signature):
        needed[program, signature] = None
        return build(program, signature)

    Program._executable = recording
    try:
        workload(N_ROWS)
    finally:
        Program._executable = build
    return needed


def lowered_for_card(function, *shapes):
    there = jax.sharding.make_single_device_sharding(CARD)
    return jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, dtype, sharding=there) for shape, dtype in shapes))


def faulty(X, codes):
    """It has all three faults, which shows that each can be seen."""
    return jnp.tanh(X @ X.T) @ X, jax.ops.segment_prod(X, codes, 20)


def core_fits(X, y):
    return jax.vmap(lambda X, y: jg.core.fit(X, y, "bernoulli").params)(X, y)


def lowered_programs(names):
    yield "control", "faulty", lowered_for_card(faulty, ((2**14, 32), "float32"), ((2**14,), "int32"))
    if not names or "core" in names:
        yield "core", "fit under vmap", lowered_for_card(core_fits, ((256, 1000, 8), "float32"), ((256, 1000), "int32"))
    for workload in workloads.ALL:
        if not names or workload.__name__ in names:
            for program, signature in programs_of(workload):
                parts = (part.__name__ for part in (program.function, *program.constants) if hasattr(part, "__name__"))
                yield workload.__name__, " ".join(parts), replace(program, device=CARD).lowered(signature)


if __name__ == "__main__":
    backend.HOST_PLATFORMS.clear()
    with ThreadPoolExecutor(cpu_count()) as pool:
        for job in [pool.submit(examine, *program) for program in lowered_programs(sys.argv[1:])]:
            job.result()
