"""One of the two processes that `test_sharding.py` starts."""

import sys
from pathlib import Path

import jax
import numpy as np

import jaxtn

address = sys.argv[1]
directory = Path(sys.argv[2])
rank = sys.argv[3]
jax.config.update("jax_platforms", "cpu")
jax.distributed.initialize(
    address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
)
x, y = np.load(directory / "data.npz").values()
mesh = jax.make_mesh((jax.device_count(),), ("rows",))
assert mesh.size == 2
model, _ = jaxtn.fit_classifier(
    x, y, max_bond=8, epochs=10, sweeps=1, ridge=0.01, mesh=mesh, checkpoint=directory / "checkpoint"
)
jaxtn.save(directory / rank, model)
