import pytest

from core_jax.backend import runtime
from core_jax.backend.policy import POLICY_VARIABLE


@pytest.mark.parametrize(
    ("variables", "modules", "has_gpu", "expected"),
    [
        ({}, [], True, "allocator"),
        ({}, ["jax_plugins"], False, "allocator"),
        ({}, ["jax_plugins"], True, "switch interval"),
        ({}, ["libtpu"], False, "switch interval"),
        ({"CUDA_VISIBLE_DEVICES": ""}, ["jax_plugins"], True, "allocator"),
        ({"JAX_PLATFORMS": "cpu"}, ["jax_plugins"], True, "allocator"),
        ({"JAX_PLATFORMS": "cuda,cpu"}, ["jax_plugins"], True, "switch interval"),
        ({"JAX_PLATFORMS": "cpu", POLICY_VARIABLE: "accelerator"}, [], False, "switch interval"),
        ({POLICY_VARIABLE: "CPU"}, ["jax_plugins"], True, "allocator"),
    ],
)
def test_the_process_is_tuned_for_its_policy(variables, modules, has_gpu, expected, monkeypatch, tmp_path):
    for name in POLICY_VARIABLE, "JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES":
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    adjustments = []
    monkeypatch.setattr(runtime, "find_spec", modules.__contains__)
    monkeypatch.setattr(runtime, "_GPU_DEVICE_FILES", [tmp_path if has_gpu else tmp_path / "missing"])
    monkeypatch.setattr(runtime, "_retain_freed_memory", lambda single_arena: adjustments.append("allocator"))
    monkeypatch.setattr("sys.setswitchinterval", lambda _: adjustments.append("switch interval"))
    runtime.prepare_process(training=True)
    assert adjustments == [expected]
