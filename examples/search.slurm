#!/bin/bash
# From the root of a clone: sbatch examples/search.slurm
# JAX reads the addresses from Slurm, and gives each task the GPU of its local rank.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8

srun .venv/bin/python examples/two_processes.py --cluster
