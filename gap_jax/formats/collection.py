"""Reads named HTML tables from a file or directory, and pairs reference tables with predictions."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from gap_jax.errors import prefix_source_errors

HTML_SUFFIXES = {".html", ".htm", ".xhtml"}
_JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}
_NAME_FIELDS = ("filename", "file", "name", "id")
# Only these extensions are stripped: the dots in `HAL.2015.page_43` are part of the name.
_EXTENSIONS = re.compile(r"(\.(x?html?|png|jpe?g|tiff?|webp|bmp|gif|pdf))+$", re.IGNORECASE)


class TablePair(NamedTuple):
    name: str
    true: str
    predicted: str | None


def read_pairs(
    true_path: Path, predicted_path: Path, split: str | None = None
) -> tuple[list[TablePair], list[str]]:
    """Pairs each reference table with its prediction.

    Two HTML files are paired regardless of their names. Otherwise names are compared without image and HTML
    extensions, and without directories unless those are needed to distinguish tables.

    Args:
        true_path: the reference tables, in a format that `read_tables` accepts.
        predicted_path: the predicted tables, likewise.
        split: if set, only the reference records with this `split` field are read.

    Returns:
        A pair for each reference table (`predicted` is None if it is missing), and the names of the unmatched
            predictions.

    Raises:
        ValueError: if either path has no tables or ambiguous names, or if no names match.
    """
    true, predicted = read_tables(true_path, split), read_tables(predicted_path)
    if not true:
        raise ValueError(f"{true_path}: no tables" + (f" in the split {split!r}" if split else ""))
    if not predicted:
        raise ValueError(f"{predicted_path}: no tables")
    if _is_html(true_path) and _is_html(predicted_path):
        return [TablePair(true_path.name, true[true_path.name], predicted[predicted_path.name])], []

    keep_directories = any(
        len({_normalize_name(name, False) for name in tables}) < len(tables) for tables in (true, predicted)
    )
    with prefix_source_errors(true_path):
        true_names = _build_unique_dict((_normalize_name(name, keep_directories), name) for name in true)
    with prefix_source_errors(predicted_path):
        predicted_names = _build_unique_dict(
            (_normalize_name(name, keep_directories), name) for name in predicted
        )
    if not true_names.keys() & predicted_names.keys():
        raise ValueError(
            f"no table names match: {true_path} has {next(iter(true))!r} "
            f"and {predicted_path} has {next(iter(predicted))!r}, for example"
        )
    pairs = [
        TablePair(name, true[name], predicted[predicted_names[key]] if key in predicted_names else None)
        for key, name in true_names.items()
    ]
    return pairs, [name for key, name in predicted_names.items() if key not in true_names]


def read_tables(path: Path, split: str | None = None) -> dict[str, str]:
    """Reads a collection of HTML tables.

    Args:
        path: an HTML file, a directory of HTML files, or a JSON or JSON Lines file.
        split: if set, only the JSON records with this `split` field are read.

    Returns:
        The HTML of each table by name.

    Raises:
        ValueError: if a file is malformed or a name is duplicated.
    """
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.suffix.lower() in HTML_SUFFIXES)
        names = [file.relative_to(path).as_posix() for file in files if file.is_file()]
        # Hidden files are editors' checkpoints and macOS's resource forks.
        return {name: _read_html(path / name) for name in names if "/." not in f"/{name}"}
    if _is_html(path):
        return {path.name: _read_html(path)}
    with prefix_source_errors(path):
        return _build_unique_dict(
            _read_json_lines(path, split)
            if path.suffix.lower() in _JSON_LINES_SUFFIXES
            else _read_json(path, split)
        )


def _is_html(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() not in {".json", *_JSON_LINES_SUFFIXES}


def _read_html(path: Path) -> str:
    with prefix_source_errors(path):
        return path.read_text(encoding="utf-8-sig")


def _read_json_lines(path: Path, split: str | None) -> Iterator[tuple[str, str]]:
    with path.open(encoding="utf-8-sig") as lines:
        for line_number, line in enumerate(lines, 1):
            if line.strip():
                with prefix_source_errors(f"line {line_number}"):
                    yield from _extract_tables([(None, parse_json(line.strip()))], split)


def _read_json(path: Path, split: str | None) -> Iterator[tuple[str, str]]:
    data = parse_json(path.read_bytes())
    if isinstance(data, dict) and "html" not in data:
        return _extract_tables(data.items(), split)
    return _extract_tables(((None, record) for record in (data if isinstance(data, list) else [data])), split)


def parse_json(text: str | bytes) -> Any:
    """Parses JSON, and raises `ValueError` for invalid syntax, duplicate keys or excessive nesting."""
    try:
        return json.loads(text, object_pairs_hook=_build_unique_dict)
    except json.JSONDecodeError as error:
        hint = "; use the extension .jsonl for JSON Lines" if error.msg == "Extra data" else ""
        raise ValueError(f"not valid JSON: {error}{hint}") from error
    except RecursionError as error:
        raise ValueError("the JSON nests too deeply") from error


def _extract_tables(
    records: Iterable[tuple[str | None, Any]], split: str | None
) -> Iterator[tuple[str, str]]:
    for name, record in records:
        fields = record if isinstance(record, dict) else {"html": record}
        if name is None:
            name = next((str(fields[key]) for key in _NAME_FIELDS if fields.get(key) is not None), None)
        if name is None:
            raise ValueError(
                f"a record needs its table's name in one of the fields {', '.join(_NAME_FIELDS)}"
            )
        if split is None or fields.get("split") == split:
            with prefix_source_errors(name):
                yield name, extract_html(fields)


def extract_html(record: dict[str, Any]) -> str:
    """Returns the HTML of a record whose `html` field is a string or PubTabNet's tokens."""
    match record:
        case {"html": str() | None as html}:
            return html or ""
        case {"html": {"structure": {"tokens": list(tags)}, "cells": list(cells)}}:  # PubTabNet, SynthTabNet
            return _join_tokens(tags, cells)
        case {"html": list(tags), "cells": [list(cells)]}:  # the OTSL editions
            return _join_tokens(tags, cells)
    raise ValueError('expected HTML, or an "html" field with a string or with PubTabNet\'s tokens')


def _join_tokens(tags: list[Any], cells: list[Any]) -> str:
    """Joins structure and cell tokens. A one-character cell token is text; a longer one is an inline tag."""
    try:
        texts = [
            "".join(escape(token) if len(token) == 1 else token for token in cell["tokens"]) for cell in cells
        ]
        *openings, end = "".join(tags).split("</td>")
    except (KeyError, TypeError) as error:
        raise ValueError('the structure and each cell need "tokens", a list of strings') from error
    if len(openings) != len(texts):
        raise ValueError(f"the structure has {len(openings)} cells, but {len(texts)} are listed")
    html = "".join(f"{opening}{text}</td>" for opening, text in zip(openings, texts, strict=True)) + end
    return html if html.startswith("<table") else f"<table>{html}</table>"


def _normalize_name(name: str, keep_directories: bool) -> str:
    name = _EXTENSIONS.sub("", unicodedata.normalize("NFC", name)).replace("\\", "/")
    return name if keep_directories else name.rpartition("/")[2]


def _build_unique_dict(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    unique = {}
    for key, value in items:
        if key in unique:
            raise ValueError(f"the name {key!r} appears twice")
        unique[key] = value
    return unique
