"""Runs `ketos compile` and `ketos train` through kraken's API, to anneal the learning rate per step."""

import math
import tempfile
import time
from collections.abc import Sequence
from typing import Any

from benchmarks.throughput.worker import Job, count_cores

HEIGHT, PADDING, FRAME_WIDTH = 48, 8, 4  # pixels
_VGSL_SPEC = (
    f"[1,{HEIGHT},0,1 Cr3,3,32 Gn8 Mp2,2 Cr3,3,64 Gn8 Mp2,2 Cr3,3,96 Gn8 Mp2,1,2,1 Cr3,3,96 Gn8 Mp2,1,2,1 "
    "S1(1x0)1,3 Lbx128 Do0.2 Lbx128 Do0.2]"
)
_BATCH_SIZE, _LEARNING_RATE, _WARMUP_STEPS = 16, 1e-3, 200


def create_training_job(
    train_files: Sequence[str], validation_files: Sequence[str], epoch_count: int, output_path: str
) -> Job:
    """Returns a job that saves the checkpoint with the best validation CER, and returns (CER, seconds)."""

    def run() -> tuple[float, float]:
        start = time.perf_counter()  # imports are timed, as they are for our command
        import lightning
        import torch
        from kraken.configs import VGSLRecognitionTrainingConfig, VGSLRecognitionTrainingDataConfig
        from kraken.lib.arrow_dataset import build_binary_dataset
        from kraken.models.convert import convert_models
        from kraken.train import KrakenTrainer, VGSLRecognitionDataModule, VGSLRecognitionModel

        scores: list[tuple[float, float]] = []

        def anneal_learning_rate(trainer: Any, *_: Any) -> None:
            """kraken's cosine schedule steps once per epoch, which barely anneals in a few epochs."""
            progress = trainer.global_step / (epoch_count * trainer.num_training_batches)
            if trainer.global_step >= _WARMUP_STEPS:
                for group in trainer.optimizers[0].param_groups:
                    group["lr"] = _LEARNING_RATE * (1 + math.cos(math.pi * progress)) / 2

        def save_best_checkpoint(trainer: Any, module: Any) -> None:
            scores.append((1 - float(trainer.callback_metrics["val_accuracy"]), time.perf_counter() - start))
            if scores[-1] == min(scores):
                trainer.save_checkpoint(f"{directory}/best.ckpt")

        lightning.seed_everything(0)
        torch.set_num_threads(count_cores())
        torch.set_flush_denormal(True)
        with tempfile.TemporaryDirectory() as directory:
            for name, files in (("train", train_files), ("valid", validation_files)):
                build_binary_dataset(
                    files,
                    f"{directory}/{name}.arrow",
                    "path",
                    count_cores(),
                    force_type="kraken_recognition_baseline",
                )
            data = VGSLRecognitionTrainingDataConfig(
                training_data=[f"{directory}/train.arrow"],
                evaluation_data=[f"{directory}/valid.arrow"],
                format_type="binary",
                padding=PADDING,
                num_workers=0,
            )
            config = VGSLRecognitionTrainingConfig(
                spec=_VGSL_SPEC,
                batch_size=_BATCH_SIZE,
                lrate=_LEARNING_RATE,
                warmup=_WARMUP_STEPS,
                quit="fixed",
            )
            callback = lightning.pytorch.callbacks.LambdaCallback(
                on_train_batch_end=anneal_learning_rate, on_validation_end=save_best_checkpoint
            )
            KrakenTrainer(
                accelerator="cpu",
                min_epochs=epoch_count,
                max_epochs=epoch_count,
                gradient_clip_val=config.gradient_clip_val,
                callbacks=[callback],
                num_sanity_val_steps=0,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_summary=False,
            ).fit(VGSLRecognitionModel(config), VGSLRecognitionDataModule(data))
            convert_models([f"{directory}/best.ckpt"], output_path)
        return min(scores)

    return run
