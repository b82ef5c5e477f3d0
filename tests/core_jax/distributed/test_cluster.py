"""`jax.distributed.initialize` is replaced here, so no test opens a connection."""

import os

import pytest
from jax._src.clusters import ClusterEnv

from core_jax.distributed import cluster

FOUR_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}


def describe_slurm_task(tasks_per_node, node_index=0, task_index=0):
    return {
        "SLURM_STEP_NUM_TASKS": "8",
        "SLURM_STEP_TASKS_PER_NODE": tasks_per_node,
        "SLURM_NODEID": str(node_index),
        "SLURM_LOCALID": str(task_index),
    }


def describe_mpi_task(task_count, task_index):
    return {
        "OMPI_COMM_WORLD_SIZE": "8",
        "OMPI_COMM_WORLD_LOCAL_SIZE": str(task_count),
        "OMPI_COMM_WORLD_LOCAL_RANK": str(task_index),
    }


@pytest.fixture
def join_cluster(monkeypatch, tmp_path):
    """Returns a function that joins under some environment variables, on a node with 8 GPU device files."""
    calls = []
    for name in [*(f"nvidia{index}" for index in range(8)), "nvidiactl", "nvidia-uvm"]:
        (tmp_path / name).touch()
    monkeypatch.setattr(cluster, "_DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setattr("jax.distributed.initialize", lambda **options: calls.append(options))
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "JAX_LOCAL")) or name.endswith("_VISIBLE_DEVICES"):
            monkeypatch.delenv(name)

    def join_cluster(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        cluster.join_cluster(pod=False, coordinator=None, processes=None, process_id=None)
        return calls

    return join_cluster


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (describe_slurm_task("1(x8)", node_index=7) | FOUR_GPUS, []),
        (describe_slurm_task("4(x2)", 1, 3) | FOUR_GPUS | {"SLURM_GPUS_ON_NODE": "4"}, [3]),
        (describe_slurm_task("4(x2)", 1, 3) | FOUR_GPUS | {"SLURM_GPUS_PER_TASK": "1"}, [3]),
        (describe_slurm_task("2(x4)", 0, 1) | FOUR_GPUS, [2, 3]),
        (describe_slurm_task("1(x2),4,2", 3, 1) | FOUR_GPUS, [2, 3]),
        (describe_slurm_task("4(x2)", 0, 3) | {"CUDA_VISIBLE_DEVICES": "3"}, []),
        (describe_slurm_task("2(x4)", 0, 1) | FOUR_GPUS | {"SLURM_GPUS_ON_NODE": "8"}, []),
        (describe_slurm_task("2(x4)", 0, 1) | FOUR_GPUS | {"SLURM_GPUS_PER_TASK": "h100:4"}, []),
        (describe_slurm_task("2(x4)") | {"CUDA_VISIBLE_DEVICES": ""}, None),
        (describe_slurm_task("1(x8)") | {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
        ({"SLURM_STEP_NUM_TASKS": "2"}, None),
        (describe_mpi_task(1, 0), []),
        (describe_mpi_task(2, 1) | describe_slurm_task("1(x4)"), [4, 5, 6, 7]),
    ],
)
def test_the_tasks_of_a_node_divide_its_gpus(variables, expected, join_cluster):
    assert join_cluster(variables) == [{"local_device_ids": expected}]


def test_a_single_task_does_not_initialize_a_cluster(join_cluster):
    assert join_cluster({"SLURM_STEP_NUM_TASKS": "1"}) == []


@pytest.mark.parametrize(("device_ids", "expected"), [(None, [0]), ([], [])])
def test_jax_restricts_a_slurm_task_to_one_gpu_unless_given_an_empty_list(device_ids, expected, monkeypatch):
    for name in "JOB_ID", "STEP_NODELIST", "NTASKS", "PROCID", "LOCALID":
        monkeypatch.setenv(f"SLURM_{name}", "0")
    detected = ClusterEnv.auto_detect_unset_distributed_params("127.0.0.1:1", 2, 0, device_ids, "slurm", 1)
    assert detected[-1] == expected
