import pytest

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from core_jax.training.scaling import BatchDefaults, scale_to_devices
from core_jax.training.trainer import TrainerConfig

DEFAULTS = BatchDefaults(base=100, accelerator=1600)


def resolve_schedule(policy=ACCELERATOR, steps=None, **options):
    """Returns the batch size, the step count and the learning rate's scale factor."""
    options = dict.fromkeys(("global_size", "device_size", "resumed_size")) | {
        "dataset_size": 10**9,
        "device_count": 1,
        **options,
    }
    with use_policy(policy):
        size, config = scale_to_devices(TrainerConfig(steps=steps), DEFAULTS, **options)
    return size, config.steps, config.optimiser.learning_rate / TrainerConfig().optimiser.learning_rate


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"policy": CPU, "device_count": 4}, (100, 20_000, 1)),
        ({}, (1600, 5000, 2)),
        ({"device_count": 4}, (6400, 2500, 2)),
        ({"device_count": 256}, (409_600, 2000, 2)),
        ({"device_size": 200, "device_count": 2}, (400, 10_000, 2**0.5)),
        ({"dataset_size": 3300}, (400, 10_000, 2**0.5)),
        ({"dataset_size": 10}, (100, 20_000, 1)),
        ({"steps": 12}, (1600, 12, 1)),
        ({"global_size": 6400, "device_count": 8}, (6400, 20_000, 1)),
        ({"resumed_size": 100, "device_count": 8}, (100, 20_000, 1)),
        ({"policy": CPU, "resumed_size": 1600}, (1600, 5000, 2)),
    ],
)
def test_the_batch_size_and_the_schedule_follow_the_devices(options, expected):
    assert resolve_schedule(**options) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"global_size": 8, "device_size": 8}, "both globally"), ({"device_size": -4}, "at least 1, got -4")],
)
def test_contradictory_batch_sizes_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        resolve_schedule(**options)
