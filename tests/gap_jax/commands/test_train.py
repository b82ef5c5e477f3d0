from pathlib import Path

from gap_jax import to_html, training


def test_the_options_reach_the_training_run(gap_jax, save, table, monkeypatch):
    for name in "abc":
        save(f"data/{name}.png")
        Path(f"data/{name}.html").write_text(to_html(table), "utf-8")
    runs = []
    monkeypatch.setattr(training, "run", lambda *arguments: runs.append(arguments))
    monkeypatch.setattr("core_jax.cli.train.enable_compilation_cache", lambda: None)
    assert gap_jax("train", "data", "--out", "run", "--init", "shipped", "--minutes", 2)[0] == 0
    ((config, workdir),) = runs
    assert (config["data"]["path"], config["init"], config["trainer"]["minutes"]) == ("data", "shipped", 2)
    assert workdir == Path("run")


def test_a_handwriting_config_is_rejected(gap_jax):
    config = Path(__file__).parents[3] / "configs" / "synthetic.py"
    status, _, messages = gap_jax("train", "data", "--out", "run", "--config", config)
    assert status == 1 and "for another model" in messages
