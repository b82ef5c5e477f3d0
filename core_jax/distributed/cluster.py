"""Initializes `jax.distributed` for a multi-host run."""

import os
import re
from pathlib import Path

import jax

# Under these launchers, processes that did not join would train independently in the same directory.
_PROCESS_COUNT_VARIABLES = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")
_DEVICE_DIRECTORY = Path("/dev")


def join_cluster(pod: bool, coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connects this process to the other hosts, if there are any. Call it before any JAX computation.

    Slurm and Open MPI are detected from their environment variables, and need no arguments.

    Args:
        pod: use JAX's automatic cluster detection, as on a TPU pod.
        coordinator: the HOST:PORT of process 0, for a manual launch.
        processes: the number of processes, for a manual launch.
        process_id: the index of this process, for a manual launch.

    Raises:
        ValueError: only some of the last three arguments are given, or this host is in a TPU pod and `pod`
            is false.
    """
    is_given = [value is not None for value in (coordinator, processes, process_id)]
    if all(is_given):
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,  # by default it would listen on every interface
        )
    elif any(is_given):
        raise ValueError(
            "--coordinator, --processes and --process-id must be given together, "
            f"got {coordinator}, {processes} and {process_id}"
        )
    elif any(int(os.environ.get(name, 1)) > 1 for name in _PROCESS_COUNT_VARIABLES):
        jax.distributed.initialize(local_device_ids=_select_local_gpus())
    elif pod:
        jax.distributed.initialize()
    elif jax.process_count() > 1:
        raise ValueError("this host is part of a TPU pod; start the same command with --pod on all its hosts")


def _select_local_gpus() -> list[int] | None:
    """Divides the node's GPUs evenly among its tasks.

    Returns:
        `local_device_ids` for JAX: indices among the visible GPUs, [] for all of them, or None for JAX's
        default, which is `JAX_LOCAL_DEVICE_IDS` or else one GPU per task.
    """
    if os.environ.get("JAX_LOCAL_DEVICE_IDS") or not (local_rank := _get_local_rank()):
        return None
    task_index, task_count = local_rank
    if task_count == 1:
        return []
    if not (gpu_count := _count_visible_gpus()):
        return None
    is_bound_by_launcher = (
        gpu_count < max(task_count, int(os.environ.get("SLURM_GPUS_ON_NODE", 0)))
        or os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2] == str(gpu_count)  # [TYPE:]COUNT
    )
    gpus_per_task = gpu_count // task_count
    return [] if is_bound_by_launcher else [task_index * gpus_per_task + i for i in range(gpus_per_task)]


def _get_local_rank() -> tuple[int, int] | None:
    """Returns this task's index on its node, and the node's task count."""
    variables = os.environ
    try:
        if "OMPI_COMM_WORLD_SIZE" in variables:  # under `mpirun`, Slurm's variables describe its daemons
            return int(variables["OMPI_COMM_WORLD_LOCAL_RANK"]), int(variables["OMPI_COMM_WORLD_LOCAL_SIZE"])
        # "2(x3),1" means three nodes with 2 tasks each, then one node with 1.
        groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables["SLURM_STEP_TASKS_PER_NODE"])
        task_counts = [int(count) for count, repeats in groups for _ in range(int(repeats or 1))]
        return int(variables["SLURM_LOCALID"]), task_counts[int(variables["SLURM_NODEID"])]
    except KeyError:
        return None


def _count_visible_gpus() -> int:
    """Counts without initializing CUDA, which would fix the process's devices."""
    for name in "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES":
        if name in os.environ:
            return len(list(filter(None, os.environ[name].split(","))))
    return len(list(_DEVICE_DIRECTORY.glob("nvidia[0-9]*")))
