#!/usr/bin/env bash
# One task for each node, which uses all of the node's GPUs. From the checkout, with the `cuda` and `train` extras:
#
#     sbatch launch/slurm.sbatch --config=configs/iam_kmeans.py
#
# The batch size follows the number of GPUs. A job that is requeued, or submitted again, resumes from its
# last checkpoint. Options before the script's name replace those below: `sbatch --nodes=8 launch/slurm.sbatch`.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

# Several tasks on a node divide its GPUs among themselves, and NCCL needs each to see all of them.
# Some Slurm releases do not pass --cpus-per-task on to srun.
srun --gpu-bind=none --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit python launch/train.py "$@"
