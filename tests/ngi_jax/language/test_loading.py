import numpy as np
import pytest

from lm import NgramModel
from ngi_jax.language import loading

ALPHABET = " abcdefghijklmnopqrstuvwxyz"


@pytest.mark.parametrize("array_name", ["entries", "columns"])
def test_a_cached_table_with_a_valid_header_and_zeroed_data_is_rebuilt(array_name, tmp_path, monkeypatch):
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path))
    model = NgramModel.estimate(map("".join, np.random.default_rng(0).choice(list(ALPHABET), (200, 8))))
    expected = loading.compile_cached_table(model, ALPHABET)
    (path,) = tmp_path.glob(f"tables/*{array_name}*")
    path.write_bytes(path.read_bytes()[:140].ljust(path.stat().st_size, b"\0"))
    np.testing.assert_equal(loading.compile_cached_table(model, ALPHABET), expected)
    monkeypatch.setattr(NgramModel, "compile", None)
    np.testing.assert_equal(loading.compile_cached_table(model, ALPHABET), expected)
