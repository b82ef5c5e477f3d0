"""The `Task` implementation for handwriting recognition."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import grain
import jax
import numpy as np
from flax import nnx
from jax import Array

from core_jax.distributed.host_shards import HostShards
from core_jax.nn.params import get_params
from core_jax.nn.precision import resolve_precision
from lm import NgramTable
from ngi_jax.bundle import ModelBundle
from ngi_jax.config import BATCH_DEFAULTS, ExperimentConfig
from ngi_jax.data import lm_pool
from ngi_jax.data.augment import augment_batch
from ngi_jax.data.batch_plan import plan_batches
from ngi_jax.data.batches import BatchBuilder, get_array_specs
from ngi_jax.data.samples import SampleSet, repeat_by_weight
from ngi_jax.data.validation import gather_subset, score_predictions
from ngi_jax.inference.engine import Engine
from ngi_jax.language import alphabet
from ngi_jax.language.loading import compile_cached_table, compile_inference_table
from ngi_jax.model.loss import compute_training_loss
from ngi_jax.model.packing import PackedBatch, compute_packed_width
from ngi_jax.model.wan import Wan, build_model
from ngi_jax.training import tuning
from ngi_jax.training.default_lm import check_lm_pruning, estimate_default_lm
from ngi_jax.training.teacher import check_teacher, compute_teacher_logits

_MAX_STEPS = 1 << 40
_MAX_CALIBRATION_CHARACTERS = 40_000

logger = logging.getLogger(__name__)


class HandwritingTask:
    """Trains a `Wan` network. See `core_jax.training.trainer.Task` for the methods.

    Args:
        experiment: the config, with `data.batch_columns` resolved.
        training: the training samples, at the oversampled height.
        validation: the validation samples, at the model's height.
        device_count: the number of devices over all hosts.
        init: the model to start from, if any.

    Attributes:
        alphabet: the characters that the model can emit.
        constants: the table of all injected n-grams.
        batch_specs: the global shapes and dtypes of each batch shape.
        steps_per_epoch: the number of steps in which every sample is drawn.
    """

    unit = "images"

    def __init__(
        self,
        experiment: ExperimentConfig,
        training: SampleSet,
        validation: SampleSet,
        device_count: int,
        init: ModelBundle | None = None,
    ) -> None:
        self._experiment, self._init, self._validation = experiment, init, validation
        self._teacher = teacher = ModelBundle.load(experiment.teacher) if experiment.teacher else None
        self._spacing = experiment.model.spacing
        data, samples = experiment.data, training.samples
        alphabet_source = init or teacher
        self.alphabet = alphabet.extend_alphabet(
            alphabet_source.alphabet if alphabet_source else "", (sample.text for sample in samples)
        )
        if teacher:
            check_teacher(teacher, experiment.model, self.alphabet)
            self._spacing = max(self._spacing, teacher.architecture.spacing)
        if unseen_characters := sorted(
            set().union(*(sample.text for sample in validation.samples)) - set(self.alphabet)
        ):
            logger.warning(
                "only the validation rows contain %s, which will count as errors", " ".join(unseen_characters)
            )

        # Training injects the unpruned n-gram, which is in neither the model file nor the checkpoints.
        injected_lm = self._default_lm = estimate_default_lm(samples, data, init, min_label_count=1)
        if data.ngram_min_count > 1:
            self._default_lm = estimate_default_lm(samples, data, init, data.ngram_min_count)
        self._is_lm_pruned = check_lm_pruning(experiment, init)
        if data.bank and experiment.model.injection != "none":
            pool = lm_pool.build_lm_pool(samples, data.order, self.alphabet, injected_lm)
        else:
            pool = lm_pool.build_single_lm_pool(samples, compile_inference_table(injected_lm, self.alphabet))
        self.constants = pool.table

        self._builder = self._create_builder(training, pool, device_count)
        self.batch_specs = [
            PackedBatch(
                *(jax.ShapeDtypeStruct(*spec) for spec in get_array_specs(plan.shape, training.height))
            )
            for plan in self._builder.plans
        ]
        self.steps_per_epoch = sum(plan.steps_per_epoch for plan in self._builder.plans)

    def initial_params(self, key: Array) -> Any:
        params = get_params(Wan(self._experiment.model, len(self.alphabet) + 1, nnx.Rngs(key)))
        if self._init is None:
            return params
        # New characters are appended to the alphabet, so each old array is a leading slice of the new one.
        return jax.tree.map(
            lambda new, old: new.at[*map(slice, old.shape)].set(old), params, self._init.params
        )

    def batches(self, seed: int) -> grain.MapDataset:
        return grain.MapDataset.range(_MAX_STEPS).map(partial(self._builder.build_batch, seed))

    def loss(
        self, params: Any, constants: NgramTable, batch: PackedBatch, key: Array
    ) -> tuple[Array, dict[str, Array]]:
        augment_key, loss_key = jax.random.split(key)
        data = self._experiment.data
        images, segments = augment_batch(batch, data.augmentation, augment_key, data.clutter, self._spacing)
        model = build_model(self._experiment.model, len(self.alphabet) + 1, params)
        teacher_logits = (
            compute_teacher_logits(self._teacher, self._precision, images, segments)
            if self._teacher
            else None
        )
        value, scalars = compute_training_loss(
            model,
            self._experiment.loss,
            constants,
            images,
            segments,
            batch.labels,
            batch.lm_states,
            loss_key,
            teacher_logits,
        )
        return value, scalars | {"example_count": batch.segment_counts.sum()}

    def validate(self, params: Any) -> dict[str, float]:
        """Returns the greedy `cer` and `wer`. Every host must call this."""

        def predict(images: Iterator[np.ndarray]) -> Iterator[str]:
            model = self._create_bundle(params)
            engine = Engine(model, self._precision, use_coarse_buckets=True)
            table = engine.put_on_device(compile_cached_table(self._default_lm, self.alphabet))
            readings = engine.read(images, table, replace(model.search, beam=1))
            return (reading.text for reading in readings)

        return score_predictions(self._validation, predict)

    def export(self, params: Any, path: Path) -> None:
        self._create_bundle(params).save(path)

    def gather_tuning_data(self) -> tuple[list[np.ndarray], list[str]]:
        """Returns the validation images and texts for `tune_and_calibrate`. Every host must call this."""
        images, texts = gather_subset(self._validation, _MAX_CALIBRATION_CHARACTERS)
        if len(texts) < len(self._validation):
            counts = f"{len(texts):,}", f"{len(self._validation):,}"
            logger.info("tuning, calibrating and scoring on %s of the %s validation images", *counts)
        return images, texts

    def tune_and_calibrate(
        self, params: Any, images: Sequence[np.ndarray], texts: Sequence[str]
    ) -> tuple[ModelBundle, dict[str, float]]:
        """Returns the model with its search tuned and its confidences calibrated, and its metrics."""
        return tuning.tune_and_calibrate(
            self._create_bundle(params), images, texts, self._precision, self._experiment.tune_search
        )

    def _create_builder(self, training: SampleSet, pool: lm_pool.LmPool, device_count: int) -> BatchBuilder:
        data, shards = self._experiment.data, HostShards.for_this_process()
        widths = np.array([sample.width for sample in training.samples], np.int32)
        sample_indices = repeat_by_weight(
            [data.repeats * sample.weight if sample.is_real else 1 for sample in training.samples]
        )
        plans = plan_batches(
            compute_packed_width(widths, self._spacing),
            np.array([len(sample.text) + 1 for sample in training.samples]),
            [sample_indices[training.shards[sample_indices] == shard] for shard in range(shards.shard_count)],
            data.batch_columns or BATCH_DEFAULTS.base,
            partial(shards.round_row_count, device_count=device_count),
        )
        return BatchBuilder(
            plans,
            shards.local_shards,
            training.source,
            widths,
            training.height,
            self.alphabet,
            pool.start_states,
            pool.probabilities,
        )

    @property
    def _precision(self) -> str:
        # Not int8, which takes longer to compile than a few validations would gain.
        return resolve_precision(self._experiment.trainer.precision, training=True)

    def _create_bundle(self, params: Any) -> ModelBundle:
        experiment, calibration = self._experiment, self._init.calibration if self._init else {}
        return ModelBundle(
            experiment.model,
            self.alphabet,
            params,
            self._default_lm,
            experiment.search,
            calibration,
            self._is_lm_pruned,
        )
