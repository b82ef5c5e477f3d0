"""Parses the `--lm COLUMN=FILE` options of `register-jax read`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lm import NgramModel
from ngi_jax.language.loading import load_ngram

_NO_LM = "none"


def parse_column_lms(options: Iterable[str]) -> dict[int | str, list[str]]:
    """Returns the distinct files, or `["none"]`, by column number or header text.

    Raises:
        ValueError: an option is malformed or names no file, or a column has both `none` and a file.
    """
    files_by_column: dict[int | str, list[str]] = {}
    first_spellings: dict[str, str] = {}
    for option in options:
        name, file = _split_option(option)
        column = int(name) if name.isdecimal() else first_spellings.setdefault(name.casefold(), name)
        if not column:
            raise ValueError(
                f"--lm {option}: COLUMN must be a number from 1 or a header's text, got {name!r}"
            )
        if file not in (files := files_by_column.setdefault(column, [])):
            files.append(file)
        if len(files) > 1 and _NO_LM in files:
            raise ValueError(
                f"--lm {name}=none disables the n-gram, so column {name} cannot also have a file"
            )
    return files_by_column


def load_column_lms(files_by_column: Mapping[int | str, Sequence[str]]) -> dict[int | str, str | NgramModel]:
    """Returns the `lm` argument of the recognizer. Several files are mixed with equal weights."""
    return {
        column: NgramModel.mix([load_ngram(Path(file)) for file in files]) if len(files) > 1 else files[0]
        for column, files in files_by_column.items()
    }


def _split_option(option: str) -> tuple[str, str]:
    """Splits at the first `=` that a file or `none` follows, since both parts may contain that character."""
    parts = option.split("=")
    if len(parts) == 1 or not parts[-1]:
        raise ValueError(
            f"--lm must be COLUMN=FILE, such as 3=towns.txt or Surname=names.txt, got {option!r}"
        )
    for index in range(1, len(parts)):
        name, file = "=".join(parts[:index]).strip(), "=".join(parts[index:])
        if file.lower() == _NO_LM:
            return name, _NO_LM
        file = os.path.expanduser(file)  # noqa: PTH111 (keeps `./none`); a shell does not expand `3=~/a.txt`
        if Path(file).exists() and not Path(file).is_dir():
            return name, file
    raise ValueError(f"--lm {option}: there is no file {option.partition('=')[2]}")
