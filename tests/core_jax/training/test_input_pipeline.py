import os
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import grain
import jax
import numpy as np
import pytest

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from core_jax.distributed.mesh import DataParallel
from core_jax.training import input_pipeline
from core_jax.training.input_pipeline import BatchPrefetcher, get_default_worker_count


def create_dataset(payload=None):
    """Each batch holds its index, its builder's process ID, and whether JAX is CPU-only there."""

    def build_batch(index, payload=payload):
        row = [
            index,
            os.getpid(),
            jax.config.jax_platforms == "cpu" and os.getenv("CUDA_VISIBLE_DEVICES") == "",
        ]
        return np.tile(np.array(row, np.int32), (8192, 1))  # large enough for shared memory

    return grain.MapDataset.range(1000).map(build_batch)[3:]


def read_first_rows(dataset, worker_count=None):
    with closing(BatchPrefetcher(dataset, DataParallel.from_devices(jax.devices()), worker_count)) as batches:
        indices, process_ids, is_cpu_only = np.array([np.asarray(next(batches))[0] for _ in range(7)]).T
    assert indices.tolist() == list(range(3, 10))
    return set(process_ids.tolist()), is_cpu_only.all()


@pytest.fixture
def two_automatic_workers(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 4)
    with use_policy(ACCELERATOR):
        yield


@pytest.mark.parametrize(
    ("policy", "core_count", "device_count", "expected"),
    [(CPU, 64, 1, 0), (ACCELERATOR, 2, 1, 0), (ACCELERATOR, 8, 1, 6), (ACCELERATOR, 96, 2, 28)],
)
def test_the_default_worker_count_follows_the_policy_and_the_cores(
    policy, core_count, device_count, expected, monkeypatch
):
    monkeypatch.setattr("joblib.cpu_count", lambda: core_count)
    with use_policy(policy):
        assert get_default_worker_count(device_count) == expected


@pytest.mark.parametrize("shared_memory_bytes", [1 << 40, 0])
def test_automatic_workers_keep_the_order_and_cannot_see_an_accelerator(
    shared_memory_bytes, two_automatic_workers, monkeypatch, caplog
):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=shared_memory_bytes))
    process_ids, is_cpu_only = read_first_rows(create_dataset())
    assert len(process_ids - {os.getpid()}) == 2 and is_cpu_only
    assert ("through pipes" in caplog.text) == (shared_memory_bytes == 0)


@pytest.mark.parametrize(
    ("payload", "reason"), [(threading.Lock(), "cannot pickle"), (np.zeros(1 << 20), "would copy over 1 MiB")]
)
def test_a_dataset_that_cannot_be_sent_to_automatic_workers_is_read_by_a_thread(
    payload, reason, two_automatic_workers, monkeypatch, caplog
):
    monkeypatch.setattr(input_pipeline, "_MAX_COPIED_BYTES", 2 << 20)
    assert read_first_rows(create_dataset(payload))[0] == {os.getpid()}
    assert reason in caplog.text


def test_an_error_of_the_dataset_is_raised_at_its_batch():
    dataset = grain.MapDataset.source(["1", "2", "x"]).map(lambda text: np.full(4, int(text)))
    with closing(BatchPrefetcher(dataset, DataParallel.from_devices(jax.devices()), 0)) as batches:
        assert [next(batches).sum(), next(batches).sum()] == [4, 8]
        with pytest.raises(ValueError, match="invalid literal"):
            next(batches)


UNGUARDED_SCRIPT = """
import collections, os, grain, jax, joblib, numpy as np
from core_jax.distributed.mesh import DataParallel
from core_jax.training.input_pipeline import BatchPrefetcher

print("started")
joblib.cpu_count = lambda: 4
Batch = collections.namedtuple("Batch", "ids")
for container in dict, Batch:
    dataset = grain.MapDataset.range(99).map(lambda _: container(ids=np.array([os.getpid()])))
    batches = BatchPrefetcher(dataset, DataParallel.from_devices(jax.devices()[:1]), None)
    print("thread" if jax.tree.leaves(next(batches))[0][0] == os.getpid() else "process")
    batches.close()
"""


RETAINED_BATCH_SCRIPT = """
import grain, jax, numpy as np
from core_jax.distributed.mesh import DataParallel
from core_jax.training.input_pipeline import BatchPrefetcher

if __name__ == "__main__":
    dataset = grain.MapDataset.range(99).map(lambda index: np.full((8192, 8), index, np.int32))
    batches = BatchPrefetcher(dataset, DataParallel.from_devices(jax.devices()[:1]), 1)
    retained = [next(batches) for _ in range(5)]
    batches.close()
    del batches
    print(*(batch[-1, -1] for batch in retained))
"""


def test_batches_that_are_alive_at_exit_leak_no_shared_memory(tmp_path):
    (script := tmp_path / "script.py").write_text(RETAINED_BATCH_SCRIPT)
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    result = subprocess.run(
        [sys.executable, script], env=variables, capture_output=True, text=True, timeout=120
    )
    assert (result.stdout, result.stderr) == ("0 1 2 3 4\n", "")


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    variables = {"NGI_JAX_BACKEND_POLICY": "accelerator", "PYTHONPATH": str(Path(__file__).parents[3])}
    result = subprocess.run(
        [sys.executable, script], env=os.environ | variables, capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stdout.split()) == (0, ["started", "process", "thread"]), result.stderr
