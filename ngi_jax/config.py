"""The config of a handwriting experiment, with its defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ml_collections import ConfigDict, config_dict

from core_jax.config import build_config
from core_jax.training.scaling import BatchDefaults, ScheduleDefaults
from core_jax.training.trainer import TrainerConfig
from ngi_jax.data.dataset import Row, split_train_validation
from ngi_jax.language.loading import DEFAULT_ORDER
from ngi_jax.model.loss import LossConfig
from ngi_jax.model.search import SearchConfig
from ngi_jax.model.wan import WanConfig
from ngi_jax.synthetic.render import RenderConfig

# The values that each `method` gives to the keys that are None, by section.
METHODS: dict[str, dict[str, dict[str, Any]]] = {
    "plain": {"model": {"injection": "none", "ctc": False}, "data": {"bank": False}},
    "published": {"model": {"injection": "published", "ctc": False}, "data": {"bank": False}},
    "default": {"model": {"injection": "gated", "ctc": True}, "data": {"bank": True}},
}
_DEFAULT_MODEL = WanConfig()
_SCHEDULE = ScheduleDefaults(epoch_count=40, min_steps=1500)
_FINE_TUNING_SCHEDULE = ScheduleDefaults(epoch_count=20, min_steps=1000, learning_rate_divisor=4, patience=4)
_CHARACTERS_PER_STEP = 200  # at the base batch size
_MIN_WEIGHT = 0.05  # an epoch draws every sample, so its length grows with the ratio of the weights
BATCH_DEFAULTS = BatchDefaults(base=4096, accelerator=65536)  # in columns


@dataclass(frozen=True)
class DataConfig:
    """The `data` section of a config.

    Attributes:
        path: a data set, or a glob pattern of several. If it is empty, all samples are rendered.
        more_paths: further data sets, whose rows are appended to those of `path`.
        weights: pairs of a data set's file or directory name, which may be a glob pattern, and its sampling
            weight. The default weight is 1.
        held_out: the names or patterns of data sets that are used only for validation, to measure unseen
            hands. "NAME:valid" holds out only that set's `valid` rows. No other rows are then validated on.
        corpus: the name of a supported corpus, such as "iam". `path` is then its unpacked download.
        unit: the corpus's "words" or "lines".
        prepared: the directory for the prepared corpus, if not inside the download.
        split: "kmeans", "lexicon" or the path of a language split. Training uses only its source domain.
        split_seed: the seed of a "kmeans" or "lexicon" split.
        batch_columns: the batch's row count times its width in pixels, over all devices.
        device_batch_columns: the same per device. Set at most one; the default depends on the backend.
        augmentation: the strength of the image augmentation.
        clutter: the fraction of images that get captions, strokes of adjacent lines, stains or scan noise.
        repeats: how often each real image is drawn per epoch. A synthetic image is drawn once.
        stitched: the number of lines stitched from single words, per single-word image.
        rendered: the samples that are rendered in fonts.
        order: the order of the injected n-grams.
        ngram_min_count: the n-gram in the model file keeps only what occurs in this many labels, so that it
            does not disclose rare names. 1 disables pruning.
        bank: whether to inject n-grams from an LM pool. False injects the n-gram of the training labels, as
            published. None takes the value from `method`.
    """

    path: str = ""
    more_paths: tuple[str, ...] = ()
    weights: tuple[tuple[str, float], ...] = ()
    held_out: tuple[str, ...] = ()
    corpus: str = ""
    unit: str = "words"
    prepared: str = ""
    split: str = ""
    split_seed: int = 0
    batch_columns: int | None = None
    device_batch_columns: int | None = None
    augmentation: float = 1.0
    clutter: float = 0.0
    repeats: int = 1
    stitched: float = 0.1
    rendered: RenderConfig = RenderConfig()
    order: int = DEFAULT_ORDER
    bank: bool | None = None
    ngram_min_count: int = 3

    def __post_init__(self) -> None:
        for name in ("repeats", "ngram_min_count"):
            if (value := getattr(self, name)) < 1:
                raise ValueError(f"data.{name} must be at least 1, got {value}")
        for name, weight in self.weights:
            if not _MIN_WEIGHT <= weight <= 1 / _MIN_WEIGHT:
                raise ValueError(
                    f"data.weights: {name} must have a weight from {_MIN_WEIGHT} to {1 / _MIN_WEIGHT:.0f}, "
                    f"got {weight}"
                )


@dataclass(frozen=True)
class ExperimentConfig:
    """The config of a training run.

    Attributes:
        package: the package whose `training.run` launch/train.py calls.
        init: a model to start from. It determines `model`, and `search` unless that is overridden.
        teacher: a model to distill from. It must have the same input height and frame rate.
        method: a key of `METHODS`. It sets `data.bank` if that is None, and `model.injection` and `model.ctc`
            unless `model` is passed, since a `WanConfig` is a complete architecture.
        data: the data set, the synthetic samples and the batch size.
        model: the architecture.
        loss: the loss weights and regularizers.
        trainer: the schedule and the optimizer.
        search: the beam search weights.
        tune_search: whether to tune `search` on the validation rows after training.
    """

    package: str = "ngi_jax"
    init: str = ""
    teacher: str = ""
    method: str = "default"
    data: DataConfig = DataConfig()
    model: WanConfig = _DEFAULT_MODEL
    loss: LossConfig = LossConfig()
    trainer: TrainerConfig = TrainerConfig()
    search: SearchConfig = SearchConfig()
    tune_search: bool = True

    def __post_init__(self) -> None:
        preset = _get_method_preset(self.method)
        if self.data.bank is None:
            object.__setattr__(self, "data", replace(self.data, **preset["data"]))
        if self.model is _DEFAULT_MODEL:
            object.__setattr__(self, "model", replace(self.model, **preset["model"]))


def default_config() -> ConfigDict:
    """Creates the default config, for a config file to modify.

    Returns:
        The fields of `ExperimentConfig`, locked so that an unknown key is an error. `model.injection`,
        `model.ctc` and `data.bank` are None, which takes their values from `method`.
    """
    values = asdict(ExperimentConfig())
    for section, preset in METHODS["default"].items():
        values[section] |= {key: config_dict.placeholder(type(value)) for key, value in preset.items()}
    return ConfigDict(values).lock()


def parse_config(config: Mapping[str, Any]) -> ExperimentConfig:
    """Validates a config and applies its `method`.

    Args:
        config: nested mappings, such as `default_config().to_dict()`. A missing key has its default value.

    Returns:
        The config as a dataclass.

    Raises:
        ValueError: a key is unknown or a value is invalid.
    """
    model_values = dict(config.get("model", {}))
    for key, value in _get_method_preset(config.get("method", ExperimentConfig.method))["model"].items():
        if model_values.get(key) is None:
            model_values[key] = value
    return build_config(ExperimentConfig, {**config, "model": model_values})


def language_shift_config(split: str, method: str = "published") -> ConfigDict:
    """Creates the config of the paper's experiment, which trains on single words.

    Args:
        split: the value of `data.split`.
        method: a key of `METHODS`.

    Returns:
        The config. `tune_search` is off, since launch/evaluate.py tunes each arm's search separately.
    """
    config = default_config()
    config.method = method
    config.data.split = split
    config.data.stitched = 0.0
    config.data.ngram_min_count = 1  # the paper evaluates with the n-gram that training injected
    config.tune_search = False
    return config


def build_config_for_data(rows: Sequence[Row], fine_tuning: bool) -> ConfigDict:
    """Creates the config of a run without a config file. Its length depends on the amount of text."""
    character_count = sum(len(row.text) for row in split_train_validation(rows)[0])
    config, schedule = default_config(), _FINE_TUNING_SCHEDULE if fine_tuning else _SCHEDULE
    schedule.update_config(config.trainer, character_count, _CHARACTERS_PER_STEP)
    return config


def _get_method_preset(method: str) -> dict[str, dict[str, Any]]:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
    return METHODS[method]
