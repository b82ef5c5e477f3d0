import numpy as np
import pytest

from core_jax.io import model_file


@pytest.fixture
def model_path(tmp_path):
    model_file.save(path := tmp_path / model_file.FILE_NAME, "toy", {"alphabet": "aé"}, {"w": np.eye(2, 3).T})
    return path


def test_a_model_file_loads_from_its_path_or_its_directory(model_path):
    for path in model_path, model_path.parent:
        np.testing.assert_equal(model_file.load(path, "toy"), ({"alphabet": "aé"}, {"w": np.eye(3, 2)}))


@pytest.mark.parametrize(
    ("modify_content", "message"),
    [
        (lambda content: content[:-5], "corrupt"),
        (lambda content: content[:-1] + b"\1", "checksum"),
        (lambda content: content.replace(b'"format_version":"1"', b'"format_version":"9"'), "version 9"),
        (lambda content: content.replace(b'"toy"', b'"dog"'), "not a toy model"),
        (lambda content: b"Martin\n", "not a model file"),
    ],
)
def test_an_invalid_model_file_is_rejected_with_its_path(model_path, modify_content, message):
    model_path.write_bytes(modify_content(model_path.read_bytes()))
    with pytest.raises(ValueError, match=rf"model\.safetensors: .*{message}"):
        model_file.load(model_path, "toy")


def test_unflatten_params_inverts_flatten_params():
    params = {"blocks": {2: {"kernel": np.eye(2)}, 10: {"kernel": np.eye(3)}}, "bias": np.ones(2)}
    flat_params = model_file.flatten_params(params)
    assert list(flat_params) == ["bias", "blocks/2/kernel", "blocks/10/kernel"]
    np.testing.assert_equal(model_file.unflatten_params(flat_params), params)


def test_a_cached_weight_check_is_repeated_when_the_source_hash_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path))
    params = {"kernel": np.ones(2)}
    model_file.check_weights(params, lambda: params, "architecture", "old hash")
    model_file.check_weights(params, lambda: pytest.fail("cache miss"), "architecture", "old hash")
    with pytest.raises(ValueError, match="renamed is missing"):
        model_file.check_weights(params, lambda: {"renamed": np.ones(2)}, "architecture", "new hash")
