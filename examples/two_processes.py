"""One search shared by the processes of a ``jax.distributed`` job.

Run alone, this starts two processes on this machine. Under Slurm, see search.slurm.
"""

import os
import socket
import subprocess
import sys

import jax
from sklearn.datasets import load_breast_cancer

import jreg


def search():
    # Every process reads all of the data and makes the same call, and each gets the result.
    frame = load_breast_cancer(as_frame=True).data
    found = jreg.subsets("`mean area` ~ .", frame, top=3, method="enumerate", devices="all")
    if jax.process_index() == 0:
        print(found)
        print(f"These were searched on {found.device}.")


def start_two():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    # Two processes cannot share one accelerator.
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    children = [
        subprocess.Popen([sys.executable, __file__, address, process], env=on_cpu)
        for process in "01"
    ]
    if [child.wait() for child in children] != [0, 0]:
        sys.exit("A process failed.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            start_two()
        case ["--cluster"]:
            jax.distributed.initialize()
            search()
        case [address, process]:
            jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
            search()
