import jax
import jax.numpy as jnp
import numpy as np
import pytest

from core_jax.nn.transformer import dropout


@pytest.mark.parametrize("policy", ["cpu", "accelerator"])
def test_dropout_zeros_the_given_fraction_of_each_column_and_preserves_the_mean(policy, monkeypatch):
    monkeypatch.setenv("NGI_JAX_BACKEND_POLICY", policy)
    output = np.asarray(dropout(jnp.ones((20_000, 7)), 0.1, jax.random.key(0)))
    np.testing.assert_allclose((output == 0).mean(axis=0), 0.1, atol=0.01)
    assert output.mean() == pytest.approx(1, abs=0.003)
    assert abs(np.corrcoef(output.T) - np.eye(7)).max() < 0.03
