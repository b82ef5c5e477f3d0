"""launch/compile.py. Compiling needs JAX's CUDA plugin, so .ci/run runs this file again with that extra."""

import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from core_jax.backend.offline import LaunchCounter
from ngi_jax.synthetic.fonts import Font

ROOT = Path(__file__).parents[2]
HAS_PLUGIN = bool(find_spec("jax_plugins"))
DEVICE_COUNTS = 1, 8
needs_plugin = pytest.mark.skipif(not HAS_PLUGIN, reason="needs the cuda extra")


def run_compile(config, *arguments):
    command = [sys.executable, ROOT / "launch/compile.py", f"--config={ROOT}/configs/{config}.py"]
    return subprocess.run([*command, "--target=h100", *arguments], capture_output=True, text=True)


def compile_for_device_counts(config, output_directory, *arguments):
    """Yields each executable's launch count and HLO text, after checking the report against the dump."""

    def compile_for(count):
        return run_compile(config, f"--devices={count}", f"--dump-hlo={output_directory}/{count}", *arguments)

    with ThreadPoolExecutor() as executor:
        results = list(executor.map(compile_for, DEVICE_COUNTS))
    for count, result in zip(DEVICE_COUNTS, results, strict=True):
        assert result.returncode == 0, result.stderr
        rows = re.findall(r"^(\w+) +(\d+) +[1-9][\d,]* MB +[\d.]+ s$", result.stdout, re.MULTILINE)
        assert 1 <= len(rows) == len(list(output_directory.glob(f"{count}/*.txt"))) <= 2
        for name, launch_count in rows:
            hlo_text = (output_directory / f"{count}/{name}.txt").read_text()
            counter = LaunchCounter(hlo_text)
            assert counter.count_total() == int(launch_count) and not counter.count_dynamic_loops()
            assert ("all-reduce" in hlo_text) == (count > 1)
            assert not re.search(r"f(16|32)\[.* all-gather(-start)?\(", hlo_text)  # activations stay sharded
            yield int(launch_count), hlo_text


@needs_plugin
def test_the_handwriting_step_on_lines_takes_at_most_800_launches(tmp_path):
    rng, font, rows = random.Random(0), Font(), ["file\ttext\n"]
    for index in range(40):
        text = " ".join("".join(rng.choices("abcdeghilmnoprstu", k=5)) for _ in range(rng.randint(7, 11)))
        font.draw_text(text, rng).save(tmp_path / f"{index}.png")
        rows.append(f"{index}.png\t{text}\n")
    (tmp_path / "labels.tsv").write_text("".join(rows))
    overrides = f"--config.data.path={tmp_path}", "--config.data.device_batch_columns=65536"
    for launch_count, hlo_text in compile_for_device_counts("copiste", tmp_path / "hlo", *overrides):
        assert launch_count <= 800
        assert set(re.findall(r"= (\w+)\[\S+ convolution\(", hlo_text)) <= {"bf16"}


@needs_plugin
def test_the_table_step_has_no_loop(tmp_path):
    for _, hlo_text in compile_for_device_counts("tables_synthetic", tmp_path, "--config.data.rendered=8"):
        assert " while(" not in hlo_text


@pytest.mark.skipif(HAS_PLUGIN, reason="the cuda extra is installed")
def test_a_missing_plugin_is_one_line_with_the_remedy():
    result = run_compile("synthetic")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1) and "--extra cuda" in result.stderr
