import os

import pytest

from core_jax.io import parallel_map


def test_worker_processes_preserve_the_order_and_bound_the_prefetch(monkeypatch):
    monkeypatch.setattr(parallel_map, "_PROBE_SECONDS", 0)
    monkeypatch.setattr(parallel_map, "_MIN_PARALLEL_SECONDS", 0)
    monkeypatch.setattr(parallel_map.joblib, "cpu_count", lambda: 2)
    items = iter(range(5000))
    results = parallel_map.map_in_parallel(lambda item: (item, os.getpid()), items, 5000)
    values, process_ids = zip(*(next(results) for _ in range(300)), strict=True)
    assert values == tuple(range(300)) and process_ids[-1] != os.getpid()
    assert next(items) < 1200
    results.close()
    with pytest.raises(ZeroDivisionError):
        list(parallel_map.map_in_parallel(lambda item: 1 / item, [1, 1, 0], 3))
