import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from core_jax.backend import executable_cache, host_cpu
from core_jax.backend.executable_cache import CachedExecutable
from core_jax.backend.policy import ACCELERATOR, use_policy
from core_jax.distributed.mesh import DataParallel


@pytest.fixture
def run_executable(tmp_path, monkeypatch):
    """Returns a function that runs a new `CachedExecutable` and returns whether it was traced."""
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path / "cache"))
    sharding = DataParallel.from_devices(jax.devices())

    def run_executable(factor, size):
        traces = []

        def scale_array(x):
            traces.append(x.shape)
            return x * factor

        executable = CachedExecutable(scale_array, factor, sharding.mesh)
        assert executable(sharding.shard(np.ones(size, np.float32))).tolist() == [factor] * size
        return bool(traces)

    return run_executable


def run_script(script, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split()


def test_an_executable_is_compiled_once_per_cache_key_and_signature(run_executable):
    calls = (2, 4), (2, 4), (3, 4), (2, 8), (3, 4)
    assert [run_executable(factor, size) for factor, size in calls] == [True, False, True, True, False]


def test_each_backend_policy_has_its_own_executable(run_executable):
    with use_policy(ACCELERATOR):
        assert [run_executable(2, 4), run_executable(2, 4)] == [True, False]
    assert run_executable(2, 4)


def test_a_corrupt_executable_is_recompiled(run_executable, tmp_path):
    run_executable(2, 4)
    (path,) = (tmp_path / "cache" / "programs").iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert [run_executable(2, 4), run_executable(2, 4)] == [True, False]


def test_an_unwritable_cache_causes_recompilation_and_no_error(run_executable, tmp_path):
    (tmp_path / "cache").touch()
    assert [run_executable(2, 4), run_executable(2, 4)] == [True, True]


def test_a_world_writable_cache_is_not_loaded(run_executable, tmp_path):
    run_executable(2, 4)
    (tmp_path / "cache").chmod(0o777)
    assert [run_executable(2, 4), run_executable(2, 4)] == [True, True]


def test_each_cpu_vendor_model_and_feature_set_has_its_own_executable(run_executable, tmp_path, monkeypatch):
    monkeypatch.setattr(host_cpu, "_CPUINFO_PATH", tmp_path / "cpuinfo")
    monkeypatch.setattr(executable_cache, "describe_cpu", host_cpu.describe_cpu.__wrapped__)
    monkeypatch.setattr(
        executable_cache, "_describe_environment", executable_cache._describe_environment.__wrapped__
    )

    def run_on_cpu(changed_fields):
        fields = {"vendor_id": "AuthenticAMD", "model": 1, "cpu MHz": 2445, "flags": "avx2"} | changed_fields
        (tmp_path / "cpuinfo").write_text("".join(f"{name}\t: {value}\n" for name, value in fields.items()))
        return run_executable(2, 4)

    assert all(map(run_on_cpu, [{}, {"vendor_id": "GenuineIntel"}, {"model": 2}, {"flags": "avx2 sse4a"}]))
    assert not run_on_cpu({"cpu MHz": 3000})


COMPILE_THREE_TIMES = """
import jax, numpy as np
from core_jax.backend.executable_cache import CachedExecutable
from core_jax.distributed.mesh import DataParallel

def compute_seven(x):
    return jax.numpy.sin(x) * 0 + 7

sharding = DataParallel.from_devices(jax.devices())
for cache_key in (1, 2, 2):
    jax.clear_caches()
    executable = CachedExecutable(compute_seven, cache_key, sharding.mesh)
    print(*executable(sharding.shard(np.ones(1, np.float32))))
"""


@pytest.fixture
def cache_variables(tmp_path):
    return {
        "NGI_JAX_CACHE": tmp_path,
        "JAX_COMPILATION_CACHE_DIR": tmp_path / "jax",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }


def test_a_stored_executable_is_complete_when_the_jax_cache_is_enabled(cache_variables, tmp_path):
    assert run_script(COMPILE_THREE_TIMES, **cache_variables) == ["7.0"] * 3
    assert len(list(tmp_path.glob("programs/*"))) == 2


def test_a_training_process_uses_only_the_jax_cache(cache_variables, tmp_path):
    setup = "from core_jax.backend import runtime; runtime.enable_compilation_cache()"
    assert run_script(setup + COMPILE_THREE_TIMES, **cache_variables) == ["7.0"] * 3
    assert not list(tmp_path.glob("programs/*"))
    assert len(list(tmp_path.glob("jax/*compute_seven*"))) == 1


@pytest.mark.parametrize(
    ("package", "function", "arguments"),
    [("ngi_jax", "get_encoder", "9, sharding, 1"), ("gap_jax", "get_executable", "32, sharding")],
)
def test_the_cache_key_covers_every_package_that_inference_imports(package, function, arguments):
    script = f"""if True:
        import sys, jax
        from core_jax.distributed.mesh import DataParallel
        from core_jax.io.source_hash import hash_source_code
        from {package}.bundle import ModelBundle
        from {package}.inference import executable

        sharding = DataParallel.from_devices(jax.devices())
        print(executable.{function}(ModelBundle.load().architecture, {arguments})._key_prefix[0])
        print(hash_source_code(*sys.modules.keys() & ["core_jax", "gap_jax", "lm", "ngi_jax"]))
    """
    *cache_key, expected_hash = run_script(script)
    assert expected_hash in "".join(cache_key)
