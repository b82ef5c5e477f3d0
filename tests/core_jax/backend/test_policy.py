import pytest

from core_jax.backend.policy import ACCELERATOR, CPU, POLICY_VARIABLE, get_policy, use_policy


def test_precedence_is_override_then_environment_then_backend(monkeypatch):
    assert get_policy() is CPU
    monkeypatch.setenv(POLICY_VARIABLE, "Accelerator")
    with use_policy(CPU):
        assert get_policy() is CPU
    assert get_policy() is ACCELERATOR


def test_an_unknown_policy_is_rejected(monkeypatch):
    monkeypatch.setenv(POLICY_VARIABLE, "gpu")
    with pytest.raises(ValueError, match="one of cpu, accelerator, got 'gpu'"):
        get_policy()
