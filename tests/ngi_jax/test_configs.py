from itertools import permutations
from pathlib import Path

import jax
import pytest

from core_jax.nn.params import get_abstract_model
from core_jax.training.config_file import load_config
from ngi_jax.bundle import ModelBundle
from ngi_jax.config import DataConfig, ExperimentConfig, parse_config
from ngi_jax.model.wan import Wan

CONFIGS = Path(__file__).parents[2] / "configs"


def load_experiment(name, overrides=()):
    return parse_config(load_config(CONFIGS / f"{name}.py", dict(overrides)).to_dict())


def get_method_values(experiment):
    return experiment.model.injection, experiment.model.ctc, experiment.data.bank


@pytest.mark.parametrize("split", ["kmeans", "lexicon"])
@pytest.mark.parametrize("corpus", ["copiste", "iam", "rimes"])
def test_the_papers_configs_use_the_published_method_unless_it_is_overridden(corpus, split):
    published = load_experiment(f"{corpus}_{split}")
    assert published.data.split == split
    assert get_method_values(published) == ("published", False, False)
    assert get_method_values(
        load_experiment(f"{corpus}_{split}", {"method": "default"})
    ) == get_method_values(ExperimentConfig())


@pytest.mark.parametrize("split", ["kmeans", "lexicon"])
def test_a_plain_config_differs_only_in_its_method(split):
    plain = load_experiment(f"copiste_{split}_plain")
    assert get_method_values(plain) == ("none", False, False)
    assert plain == load_experiment(f"copiste_{split}", {"method": "plain"})


@pytest.mark.parametrize("overrides", list(permutations([("method", "default"), ("data.bank", "False")])))
def test_a_key_overrides_its_method_in_either_order(overrides):
    assert get_method_values(load_experiment("copiste_kmeans", overrides)) == ("gated", True, False)


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("model.injection", "gated", ("gated", False, False)),
        ("model.ctc", "True", ("none", True, False)),
        ("data.bank", "True", ("none", False, True)),
    ],
)
def test_each_key_of_a_method_can_be_overridden_alone(key, text, expected):
    for overrides in permutations([("method", "plain"), (key, text)]):
        assert get_method_values(load_experiment("synthetic", overrides)) == expected


def test_the_method_takes_effect_without_a_config_file():
    plain = ExperimentConfig(method="plain")
    assert get_method_values(plain) == ("none", False, False) and plain == parse_config({"method": "plain"})
    assert get_method_values(ExperimentConfig(method="plain", data=DataConfig(bank=True))) == (
        "none",
        False,
        True,
    )


def test_an_unknown_method_is_rejected_with_the_choices():
    with pytest.raises(ValueError, match="plain, published, default, got 'best'"):
        load_experiment("copiste_kmeans", {"method": "best"})


@pytest.mark.parametrize(("name", "min_ratio", "max_ratio"), [("base", 3.5, 5), ("small", 0.15, 0.3)])
def test_the_other_model_sizes_are_in_proportion_to_the_pretrained_one(name, min_ratio, max_ratio):
    pretrained = ModelBundle.load()
    params = get_abstract_model(Wan, load_experiment(name).model, len(pretrained.alphabet) + 1)[1]
    count, pretrained_count = (sum(x.size for x in jax.tree.leaves(p)) for p in (params, pretrained.params))
    assert min_ratio < count / pretrained_count < max_ratio
