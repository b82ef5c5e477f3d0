import runpy
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from core_jax.cli.runner import run_command
from core_jax.nn.transformer import TransformerConfig
from core_jax.training import scaling
from core_jax.training.config_file import load_config
from ngi_jax import training
from ngi_jax.bundle import ModelBundle
from ngi_jax.cli import main
from ngi_jax.config import DataConfig, ExperimentConfig, build_config_for_data, default_config, parse_config
from ngi_jax.data.dataset import load_rows
from ngi_jax.data.samples import Sample
from ngi_jax.model.search import SearchConfig
from ngi_jax.model.wan import WanConfig
from ngi_jax.training import grid_search
from ngi_jax.training.task import HandwritingTask
from ngi_jax.training.teacher import check_teacher

ROOT = Path(__file__).parents[3]


def test_a_trained_run_reads_its_words_and_gets_a_results_table(shell, tiny_config, tiny_data, tmp_path):
    overrides = "config.trainer.steps = 200; config.trainer.optimiser.learning_rate = 0.02"
    config_source = tiny_config.read_text().replace("config.trainer.steps = 2", overrides)
    (tmp_path / "longer.py").write_text(
        config_source.replace("stitched = 0.0", "stitched = 0.0; config.data.split = 'lexicon'")
    )
    status, _, messages = shell(main, "train", tiny_data, "--out", "run", "--config", "longer.py")
    assert status == 0 and "validation CER" in messages

    evaluate = partial(run_command, runpy.run_path(str(ROOT / "launch/evaluate.py"))["evaluate"])
    status, table, _ = shell(evaluate, "run", "--beam", "2", "--n-best", "3", "--plot", "shift.png")
    rows = [line.split(" | ") for line in table.splitlines()[2:]]
    assert status == 0
    assert [row[0] for row in rows] == ["| run", "| run + LM, rescored", "| run + LM in the loop"]
    assert all(float(row[1].split()[0]) < 40 for row in rows)
    assert rows[0][-1].startswith("0 / ")
    assert (tmp_path / "shift.png").read_bytes().startswith(b"\x89PNG")
    assert "data.split" in shell(evaluate, tiny_data)[2]


def test_fine_tuning_extends_the_alphabet_and_preserves_the_weights(cache_samples):
    init, samples = ModelBundle.load(), cache_samples([Sample(60, "ĉab", "a")])
    task = HandwritingTask(ExperimentConfig(model=init.architecture), samples, samples, 1, init)
    assert task.alphabet == init.alphabet + "ĉ"
    params = jax.jit(task.initial_params, compiler_options={"xla_backend_optimization_level": 0})(
        jax.random.key(0)
    )
    assert params["output_head"]["bias"].shape == (len(task.alphabet) + 1,)
    for new, old in zip(jax.tree.leaves(jax.device_get(params)), jax.tree.leaves(init.params), strict=True):
        np.testing.assert_array_equal(new[*map(slice, old.shape)], old)


def test_a_student_takes_its_teachers_alphabet_and_adds_the_distillation_loss(cache_samples):
    samples = cache_samples([Sample(60, "ab", "a")])
    encoder = ((4, 8, 4, 8, 4), (8, 4, 1, 4, 1))
    model = WanConfig(encoder, decoder=TransformerConfig(layers=1, width=8, heads=2, feed_forward=8))
    data = DataConfig(batch_columns=64, bank=False, order=2)
    experiment = ExperimentConfig(teacher="shipped", model=model, data=data)
    task = HandwritingTask(experiment, samples, samples, 1)
    assert task.alphabet == ModelBundle.load().alphabet
    key = jax.random.key(0)
    arguments = jax.eval_shape(task.initial_params, key), task.constants, task.batch_specs[0], key
    constant_shapes = {np.shape(constant) for constant in jax.make_jaxpr(task.loss)(*arguments).consts}
    assert ModelBundle.load().params["ctc_head"]["kernel"].shape in constant_shapes

    with pytest.raises(ValueError, match=r"total strides \(32, 8\), but the teacher has \(32, 4\)"):
        check_teacher(ModelBundle.load(), replace(model, encoder=((8, 32, 8, 32, 8),)), task.alphabet)
    with pytest.raises(ValueError, match="that the teacher lacks: ĉ"):
        check_teacher(ModelBundle.load(), model, task.alphabet + "ĉ")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"model.decoder.dropout": "0.3"},
            r"model\.decoder\.dropout is 0\.3, but init=shipped fixes it at 0\.1",
        ),
        ({"method": "published"}, r"model\.injection is 'published'"),
    ],
)
def test_an_override_that_init_would_discard_is_rejected(overrides, message):
    config = load_config(ROOT / "configs/synthetic.py", {"init": "shipped", **overrides})
    with pytest.raises(ValueError, match=message):
        training.resolve_setup(config.to_dict(), device_count=1)


@pytest.mark.parametrize("name", ["synthetic", "shipped"])
def test_init_accepts_default_values_and_its_own(name):
    overrides = {"init": "shipped", "data.path": "", "data.more_paths": "()"}
    overrides |= {"data.weights": "()", "data.held_out": "()"}
    config, init = load_config(ROOT / f"configs/{name}.py", overrides), ModelBundle.load()
    experiment = training.resolve_setup(config.to_dict(), device_count=1).experiment
    assert (experiment.model, experiment.search) == (init.architecture, init.search)


def test_the_synthetic_config_needs_no_data():
    experiment = parse_config(load_config(ROOT / "configs/synthetic.py").to_dict())
    data_config = replace(experiment.data, rendered=replace(experiment.data.rendered, count=30))
    samples, validation = training.load_sample_sets(
        data_config, training.load_configured_rows(data_config), 32, seed=0
    )
    assert len(samples) > 20 and len(validation) > 20
    assert [sample.text for sample in samples.samples] != [sample.text for sample in validation.samples]


@pytest.fixture
def resolve_schedule(tiny_data, monkeypatch):
    """Returns a function that resolves a config for a million rendered samples, under a backend policy."""

    def resolve_schedule(overrides=(), device_count=1, resumed_size=None, is_cpu=False, config=None):
        monkeypatch.setattr(scaling, "get_policy", lambda: SimpleNamespace(is_cpu=is_cpu))
        config = config or default_config()
        config.update_from_flattened_dict({"data.rendered.count": 10**6, **dict(overrides)})
        experiment = training.resolve_setup(config.to_dict(), device_count, resumed_size).experiment
        return experiment.data.batch_columns, experiment.trainer

    return resolve_schedule


def test_the_batch_size_fills_the_backend_and_the_schedule_follows(resolve_schedule):
    size, cpu = resolve_schedule(is_cpu=True)
    assert (size, cpu.steps, cpu.validate_every) == (4096, 20_000, 1000)
    size, gpu = resolve_schedule()
    assert (size, gpu.steps, gpu.validate_every) == (65536, 5000, 500)
    assert gpu.optimiser.learning_rate == pytest.approx(2 * cpu.optimiser.learning_rate)
    assert resolve_schedule(device_count=8)[0] == 8 * 65536
    assert resolve_schedule({"data.device_batch_columns": 1024}, device_count=8)[0] == 8192
    assert resolve_schedule({"data.batch_columns": 512}) == (512, cpu)
    assert resolve_schedule(device_count=8, resumed_size=65536) == (65536, gpu)
    assert resolve_schedule({"data.rendered.count": 100})[0] == 4096


def test_a_run_without_a_config_validates_ten_times_on_any_backend(resolve_schedule, tiny_data):
    rows = load_rows(tiny_data) * 2000
    cpu, gpu = (
        resolve_schedule(is_cpu=is_cpu, config=build_config_for_data(rows, True))[1]
        for is_cpu in (True, False)
    )
    assert (cpu.steps, cpu.validate_every, gpu.steps, gpu.validate_every) == (16_000, 1600, 4000, 400)


def test_a_task_is_built_for_devices_that_do_not_exist(tiny_config, tiny_data):
    config = load_config(tiny_config, {"data.path": str(tiny_data)}).to_dict()
    task, schedule = training.build_task(config, device_count=24)
    (spec,) = task.batch_specs
    assert len(spec.images) == 24 and schedule.steps == 2
    assert jax.eval_shape(lambda batch: batch, task.batches(0)[0]) == spec
    params = jax.eval_shape(task.initial_params, jax.random.key(0))
    assert (
        jax.eval_shape(task.loss, params, task.constants, spec, jax.random.key(0))[1]["example_count"].shape
        == ()
    )


def test_a_glob_pattern_joins_data_sets_and_an_existing_path_takes_precedence(tmp_path):
    for name in ("set-b", "set-a", "set-[ab]"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "labels.tsv").write_text(f"file\ttext\n1.png\t{name}\n")

    def load_texts(pattern):
        return [row.text for row in training.load_configured_rows(DataConfig(path=str(tmp_path / pattern)))]

    assert load_texts("set-?") == ["set-a", "set-b"]
    assert load_texts("set-[ab]") == ["set-[ab]"]
    with pytest.raises(FileNotFoundError, match=r"other-\*: no such dataset"):
        load_texts("other-*")


def test_joined_rows_without_a_split_are_reported(tiny_data, tmp_path, caplog):
    (tmp_path / "labels.tsv").write_text("file\ttext\n1.png\ta\n")
    training.load_configured_rows(DataConfig(path=str(tiny_data), more_paths=(str(tmp_path),)))
    assert "ignores the 1 of 81 rows" in caplog.text


def test_tuning_finds_weights_that_depend_on_each_other():
    def compute_error(search):
        return (search.lm_weight - 1) ** 2 * 9 + (search.character_bonus - 2 * search.lm_weight) ** 2

    best = grid_search.tune_search_weights(
        SearchConfig(), grid_search.list_search_weights(has_ctc=False, has_lm=True), compute_error
    )
    assert best == SearchConfig(lm_weight=1.0, character_bonus=2.0)
