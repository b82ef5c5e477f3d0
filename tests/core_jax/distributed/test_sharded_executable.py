import jax
import numpy as np

from core_jax.distributed.mesh import DataParallel
from core_jax.distributed.sharded_executable import ExecutableFactory, shard_over_batch


def build_function(sharding, scale):
    return shard_over_batch(lambda bias, x: scale * (x - x[0]) + bias.sum(), sharding, (False, True))


def run_executable(scale, source_hash="hash"):
    """Uses a new factory, as a new process would."""
    sharding = DataParallel.from_devices(jax.devices()[:2])
    factory = ExecutableFactory(build_function, source_hash)
    executable = factory.get_executable(sharding, scale=scale)
    assert factory.get_executable(sharding, scale=scale) is executable
    bias, x = sharding.replicate(np.float32([4, 6])), sharding.shard(np.arange(4, dtype=np.float32))
    return np.asarray(executable(bias, x)).tolist()


def test_each_device_gets_its_shard_and_static_arguments_select_the_executable():
    assert run_executable(scale=2) == [10, 12, 10, 12]
    assert run_executable(scale=3) == [10, 13, 10, 13]


def test_a_new_source_hash_invalidates_the_disk_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path))
    entry_counts = []
    for source_hash in ("old", "old", "new"):
        run_executable(scale=2, source_hash=source_hash)
        entry_counts.append(len(list(tmp_path.glob("*/*"))))
    assert entry_counts == [1, 1, 2]
