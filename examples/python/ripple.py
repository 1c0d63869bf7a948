"""A ripple on a periodic membrane: the wave equation by leapfrog, in strips over MPI ranks.

    mpirun -n 4 python ripple.py --steps 400

The files go to ripple-output/. The lines that are there for offramp are marked.
"""

import argparse

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

import offramp  # offramp

Field = NDArray[np.float64]
COURANT = 0.5


def laplacian(u: Field, comm: MPI.Intracomm) -> Field:
    """In units of the cell size. The rows next to this strip come from the neighbours."""
    up, down = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    below, above = np.empty_like(u[:1]), np.empty_like(u[:1])
    comm.Sendrecv(u[-1:], dest=up, recvbuf=below, source=down)
    comm.Sendrecv(u[:1], dest=down, recvbuf=above, source=up)
    padded = np.concatenate([below, u, above])
    return padded[:-2] + padded[2:] + np.roll(u, 1, axis=1) + np.roll(u, -1, axis=1) - 4 * u


def main() -> None:
    parser = argparse.ArgumentParser(description="A ripple on a periodic membrane.")
    parser.add_argument("--cells", type=int, default=256, help="along each side")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--every", type=int, default=20, help="steps between outputs")
    parser.add_argument("--config", help="an offramp config")
    options = parser.parse_args()

    comm, n = MPI.COMM_WORLD, options.cells
    if n < comm.size:
        parser.error("there are more ranks than rows")
    first, end = n * comm.rank // comm.size, n * (comm.rank + 1) // comm.size
    axis = (np.arange(n) + 0.5) / n
    u = np.exp(-200 * ((axis[first:end, None] - 0.4) ** 2 + (axis - 0.5) ** 2))
    before = u + 0.5 * COURANT**2 * laplacian(u, comm)  # so that it starts at rest

    with offramp.Run("ripple", options.config, comm=comm) as run:  # offramp
        height = run.define("height", "float64", (n, n), units="m", dimensions="y, x")  # offramp
        height.set_block((first, 0), u.shape)  # offramp
        for name in "xy" if comm.rank == 0 else "":  # offramp
            along = run.define(name, "float64", n, dimensions=name, constant=True)  # offramp
            along.write_block(0, axis)  # offramp

        for step in range(options.steps + 1):
            if step % options.every == 0:
                with run.step(step, time=step * COURANT / n):  # offramp
                    height.write(u)  # offramp
            before, u = u, 2 * u - before + COURANT**2 * laplacian(u, comm)


if __name__ == "__main__":
    main()
