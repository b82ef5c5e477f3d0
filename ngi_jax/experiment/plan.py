"""The runs of the experiment: its arms, the values that are tuned for each, and the ablations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ngi_jax.experiment.arms import ArmOptions

type Overrides = Mapping[str, Any]  # config values by dotted key

DEFAULT_ARM = "Default"
ARMS: dict[str, Overrides] = {
    "WAN": {"method": "plain"},
    "NGI": {"method": "published"},
    "WAN + CTC": {"method": "plain", "model.ctc": True},
    DEFAULT_ARM: {"method": "default"},
}
ABLATIONS: dict[str, Overrides] = {
    "No noise": {"loss.ngram_noise": 0.0},
    "No token corruption": {"loss.teacher_errors": 0.0},
    "Order 3": {"data.order": 3},
    "Order 2": {"data.order": 2},
    "No LM pool": {"data.bank": False},
    "No gate": {"model.injection": "published"},
}
# Pairs of an arm and its baseline, each with a key of `SEARCHES`.
COMPARISONS = (
    (("NGI", "none"), ("WAN", "none")),
    (("NGI", "rescored"), ("WAN", "rescored")),
    (("NGI", "loop"), ("WAN", "loop")),
    ((DEFAULT_ARM, "loop"), ("NGI", "loop")),
    ((DEFAULT_ARM, "loop"), ("WAN + CTC", "loop")),
)


@dataclass(frozen=True)
class StudyConfig:
    """The `study` section of a config.

    Attributes:
        seeds: the number of seeds of each arm.
        ablation_seeds: the number of seeds of each ablation, at most `seeds`. 0 skips the ablations.
        ngram_noise: the candidates for `loss.ngram_noise` of the arms with injection.
        teacher_errors: the candidates for `loss.teacher_errors`, which is tuned after the noise. The first
            applies while the noise is tuned.
        tuning_steps: `trainer.steps` of the tuning runs, or 0 to give them the length of the other runs.
        beam: as in `ArmOptions`.
        n_best: as in `ArmOptions`.
    """

    seeds: int = 3
    ablation_seeds: int = 1
    ngram_noise: tuple[float, ...] = (0.02, 0.1, 0.25, 0.5)
    teacher_errors: tuple[float, ...] = (0.1, 0.0, 0.2)
    tuning_steps: int = 0
    beam: int = ArmOptions.beam
    n_best: int = ArmOptions.n_best

    def __post_init__(self) -> None:
        for name in ("seeds", "beam", "n_best"):
            if (value := getattr(self, name)) < 1:
                raise ValueError(f"study.{name} must be at least 1, got {value}")
        if self.tuning_steps < 0:
            raise ValueError(f"study.tuning_steps must be at least 0, got {self.tuning_steps}")
        if not 0 <= self.ablation_seeds <= self.seeds:
            raise ValueError(
                f"study.ablation_seeds must be from 0 to {self.seeds} (study.seeds), "
                f"got {self.ablation_seeds}"
            )
        for name in ("ngram_noise", "teacher_errors"):
            if not (isinstance(values := getattr(self, name), tuple) and values):
                raise ValueError(f"study.{name} must be a non-empty tuple, such as (0.1,), got {values!r}")

    def list_candidates(self, arm: str) -> dict[str, tuple[float, ...]]:
        """Returns the candidate values of each config key that is tuned for `arm`, in tuning order."""
        noise = {} if ARMS[arm]["method"] == "plain" else {"loss.ngram_noise": self.ngram_noise}
        return noise | {"loss.teacher_errors": self.teacher_errors}
