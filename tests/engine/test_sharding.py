"""The functional core on arrays that are spread over devices, and over processes."""

import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxglm as jg
from tests.support import over, table

MESHES = {"automatic": lambda: Mesh(jax.devices(), ("rows",)), "explicit": lambda: jax.make_mesh((2,), ("rows",))}


def arrays(family):
    data = table(family, 200)
    return data[["x", "z"]].to_numpy(), data.y.to_numpy(), data.w.to_numpy(float)


@over([jg.Categorical(), jg.Cumulative()])
@pytest.mark.parametrize("mesh", MESHES)
def test_sharded_rows_give_the_same_fit_and_gradient(family, mesh, x64):
    plain, mesh = arrays(family), MESHES[mesh]()
    sharded = jax.device_put(plain, NamedSharding(mesh, PartitionSpec("rows")))

    def results(X, y, w):
        found = jg.core.fit(X, y, family, weights=w)
        at = np.linspace(-1, 1, len(found.params))
        influence = jax.grad(lambda w: jg.core.fit(X, y, family, 3, w).params.sum())(w)
        return found, influence, jax.grad(jg.core.loglik)(at, X, y, family), jg.core.hessian(at, X, y, family)

    outside = jg.core.fit(*sharded[:2], family)
    np.testing.assert_allclose(outside.params, jg.core.fit(*plain[:2], family).params)
    assert jg.core.probs(outside.params, *sharded[:2], family).sharding.shard_shape((200, 3)) == (100, 3)
    with jax.set_mesh(mesh):
        got = results(*sharded)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-8, 1e-12), got, results(*plain))


def test_batches_use_every_device_that_they_are_given():
    fit = jg.fit("y ~ x", table(jg.Bernoulli(), 3000), "bernoulli", devices="cpu")
    alone = jg.fit("y ~ x", table(jg.Bernoulli(), 3000), "bernoulli", devices=jax.devices()[1])
    np.testing.assert_allclose(*(jg.bootstrap(one, 300, seed=0).samples for one in (fit, alone)), atol=1e-6)
    used = [{block.device for block in one.inner.problem.data.matrix.blocks} for one in (fit, alone)]
    assert used == [set(jax.devices()), {jax.devices()[1]}]


PROCESS = """
import functools, sys
import jax, numpy as np
from jax._src import xla_bridge

rank, address, folder = int(sys.argv[1]), sys.argv[2], sys.argv[3]
# JAX has no public way to keep its collectives on the loopback interface.
owner = xla_bridge._jax
owner.make_gloo_tcp_collectives = functools.partial(owner.make_gloo_tcp_collectives, hostname="127.0.0.1")
jax.config.update("jax_enable_x64", True)
jax.distributed.initialize(address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address)

import jaxglm as jg

rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("rows",)), jax.P("rows"))
own = [np.split(np.load(f"{folder}/{name}.npy"), 2)[rank] for name in "Xy"]
X, y = (jax.make_array_from_process_local_data(rows, part) for part in own)
np.save(f"{folder}/{rank}.npy", jg.core.fit(X, y, "cumulative").params)
"""


def test_two_processes(tmp_path):
    X, y, _ = arrays(jg.Cumulative())
    np.save(tmp_path / "X", X)
    np.save(tmp_path / "y", y)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = [subprocess.Popen([sys.executable, "-c", PROCESS, str(rank), address, tmp_path]) for rank in range(2)]
    try:
        assert [process.wait(120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for rank in range(2):
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), jg.fit_arrays(X, y, "cumulative").coef, 1e-8)
