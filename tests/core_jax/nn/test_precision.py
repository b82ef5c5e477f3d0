import jax
import jax.numpy as jnp
import pytest

from core_jax.nn.precision import cast_kernels, resolve_precision


def test_only_kernels_are_cast():
    params = cast_kernels(
        {"bias": jnp.ones(2), "embedding": jnp.ones((9, 2)), "kernel": jnp.ones((9, 2))}, "bfloat16"
    )
    assert [leaf.dtype for leaf in jax.tree.leaves(params)] == [jnp.float32, jnp.float32, jnp.bfloat16]


def test_auto_precision_follows_the_backend_policy(monkeypatch):
    assert [resolve_precision("auto", training) for training in (True, False)] == ["float32", "int8"]
    monkeypatch.setenv("NGI_JAX_BACKEND_POLICY", "accelerator")
    assert [resolve_precision("auto", training) for training in (True, False)] == ["bfloat16", "bfloat16"]
    with pytest.raises(ValueError, match="got 'int8'"):
        resolve_precision("int8", training=True)
    with pytest.raises(ValueError, match="'int8' requires a CPU"):
        resolve_precision("int8", training=False)
