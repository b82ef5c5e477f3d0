from pathlib import Path

from ngi_jax.cli import main

RELEASED_DIRECTORY = Path(__file__).parents[2] / "released"


def test_full_disk_preserves_the_previous_output(shell, full_disk):
    model_options = "--model", RELEASED_DIRECTORY / "handwriting-1.safetensors", "--precision", "float32"
    assert shell(main, "read", RELEASED_DIRECTORY / "words/bg.png", *model_options, "-o", "out.txt")[0] == 0
    with full_disk():
        status, _, errors = shell(
            main, "read", RELEASED_DIRECTORY / "words/dj.png", *model_options, "-o", "out.txt"
        )
    assert (status, errors) == (1, "error: out.txt: File too large\n")
    assert [path.read_text() for path in Path().iterdir()] == ["bg\n"]
