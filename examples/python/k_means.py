"""Clusters points that are spread over the ranks. It needs NumPy, and no PyTorch.

$ mpirun -n 4 python examples/python/k_means.py
4 ranks found the centres -5, 0, 5
"""

import numpy as np

import tutti

TRUE_CENTRES = (-5.0, 0.0, 5.0)


def main() -> None:
    with tutti.Communicator.from_env() as comm:
        random = np.random.default_rng(comm.rank)
        points = random.normal(random.choice(TRUE_CENTRES, 10_000), 0.5)
        centres = np.quantile(points, [0.1, 0.4, 0.9])
        comm.broadcast(centres, root=0)
        for _ in range(10):
            nearest = np.abs(points[:, None] - centres).argmin(axis=1)
            totals = np.stack([np.bincount(nearest, points, 3), np.bincount(nearest, minlength=3)])
            comm.all_reduce(totals)
            centres = totals[0] / totals[1]
        if comm.rank == 0:
            print(f"{comm.size} ranks found the centres {', '.join(str(round(each)) for each in centres)}")


if __name__ == "__main__":
    main()
