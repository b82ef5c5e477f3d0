import numpy as np
import pytest

from core_jax.distributed.host_shards import HostShards
from tests.core_jax.distributed.two_hosts import start_two_hosts, wait_for_hosts


@pytest.mark.parametrize("host_count", [1, 2, 3, 4, 8])
def test_hosts_partition_the_items_evenly(host_count):
    hosts = [HostShards(index, host_count) for index in range(host_count)]
    assert sorted(np.concatenate([host.get_local_indices(1001) for host in hosts])) == list(range(1001))
    shards = hosts[0].assign_shards(1001)
    assert np.ptp(np.bincount(shards)) <= 1
    np.testing.assert_array_equal(shards[:500], hosts[-1].assign_shards(500))
    assert len(set(shards[:: hosts[0].shard_count])) == hosts[0].shard_count
    if host_count in (2, 4):
        np.testing.assert_array_equal(shards, HostShards().assign_shards(1001))


def test_row_counts_divide_between_shards_and_devices():
    assert [HostShards().round_row_count(*pair) for pair in ((0.1, 1), (17, 2), (17, 8), (17, 3))] == [
        4,
        16,
        16,
        12,
    ]


HOST_SCRIPT = """
import os, sys
import numpy as np, pytest
from core_jax.distributed import cluster
from core_jax.distributed.collectives import gather_arrays, sum_over_hosts
from core_jax.distributed.host_shards import HostShards, cache_sharded_records
from core_jax.io.record_cache import Record, Skipped

address, _, host = (argument.partition("=")[2] for argument in sys.argv[1:])
os.environ["NGI_JAX_CACHE"] += f"/host-{host}"
cluster.join_cluster(False, address, 2, host := int(host))

expected = [np.zeros((0, 2), np.int64), np.arange(100_000).reshape(-1, 2) << 33]
for actual, array in zip(gather_arrays(expected[host]), expected, strict=True):
    np.testing.assert_array_equal(actual, array)
assert sum_over_hosts(np.array([1, host])).tolist() == [2, 1]

def fill_cache(items, prepare):
    return cache_sharded_records(items, bytes, prepare, recipe="", description="items")

records = fill_cache(range(9), lambda n: Record(bytes(n), bytes([host]) * n) if n != 4 else Skipped("no"))
owners = (HostShards().assign_shards(9) // 2).tolist()
assert records.metadata == [bytes([owners[n]]) * n if n != 4 else None for n in range(9)]
assert records.skipped == ({4: "no"} if owners[4] == host else {})
for n in (0, 1, 2, 3):
    if owners[n] == host:
        assert records.source[n] == bytes(n)
    else:
        pytest.raises(LookupError, records.source.read, [n])
with pytest.raises(ValueError if host else ZeroDivisionError, match="by zero"):
    fill_cache(range(10, 14), lambda n: Record(bytes(1 // host)))
print("passed")
"""


def test_each_host_prepares_its_own_shards_and_errors_propagate():
    with start_two_hosts("-c", HOST_SCRIPT) as processes:
        assert "passed" in wait_for_hosts(processes)
