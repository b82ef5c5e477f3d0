"""Two hosts with separate caches produce the same data as one host."""

import json
import sys

import numpy as np

from core_jax.training.config_file import load_config
from ngi_jax import training
from ngi_jax.data.validation import gather_subset, score_predictions
from tests.core_jax.distributed.two_hosts import start_two_hosts, wait_for_hosts


def summarize_data(config_path, data_path):
    """Returns this host's rows of a batch, and results that must be the same on every host."""
    overrides = {"data.path": str(data_path), "data.stitched": "0.3", "data.rendered.count": "10"}
    setup = training.resolve_setup(load_config(config_path, overrides).to_dict(), device_count=2)
    task = setup.create_task()
    _, validation = training.load_sample_sets(
        setup.experiment.data, setup.dataset, setup.experiment.model.height, seed=0
    )
    images, texts = gather_subset(validation, max_characters=20)
    common = {
        "alphabet": task.alphabet,
        "scores": score_predictions(
            validation, lambda local_images: ("bdfhk"[image.sum() % 5] for image in local_images)
        ),
        "subset": [[text, image.tolist()] for text, image in zip(texts, images, strict=True)],
    }
    return [array.tolist() for array in task.batches(0)[5]], common


def test_two_hosts_share_the_preparation_the_batches_and_the_validation(tiny_config, tiny_data, tmp_path):
    with start_two_hosts(
        "-m", "tests.ngi_jax.data.test_two_hosts", tiny_config, tiny_data, tmp_path
    ) as hosts:
        wait_for_hosts(hosts)
    expected_batch, expected_common = summarize_data(tiny_config, tiny_data)
    first, second = (json.loads((tmp_path / f"{host}.json").read_text()) for host in range(2))
    assert first[1] == second[1] == expected_common
    for *halves, expected in zip(first[0], second[0], expected_batch, strict=True):
        np.testing.assert_array_equal(np.concatenate(halves), expected)


if __name__ == "__main__":
    import os
    from pathlib import Path

    from core_jax.distributed import cluster

    config_path, data_path, directory = map(Path, sys.argv[1:4])
    address, _, host = (argument.partition("=")[2] for argument in sys.argv[4:])
    os.environ["NGI_JAX_CACHE"] = str(directory / host)
    cluster.join_cluster(False, address, 2, int(host))
    (directory / f"{host}.json").write_text(json.dumps(summarize_data(config_path, data_path)))
