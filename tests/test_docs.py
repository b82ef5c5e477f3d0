"""Checks the documentation's links, the references to it in source files, and its handwriting examples."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
SOURCE_DIRECTORIES = (
    ".ci",
    "benchmarks",
    "configs",
    "core_jax",
    "gap_jax",
    "launch",
    "lm",
    "ngi_jax",
    "register_jax",
    "samples",
    "tests",
)
SOURCE_SUFFIXES = {"", ".html", ".py", ".pyi", ".sbatch", ".sh", ".toml"}


def read_prose(page):
    """Returns the text of `page` without its fenced code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def list_links(page):
    """Returns the target path and the anchor, which may be empty, of each relative link in `page`."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page))
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in links]


def list_anchors(page):
    """Returns the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_valid_target(path, anchor):
    return path.exists() and (not anchor or anchor in list_anchors(path))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_resolve_to_a_file_and_a_heading(page):
    assert [link for link in list_links(page) if not is_valid_target(*link)] == []


def test_readme_links_to_every_page():
    linked_paths = {path for path, _ in list_links(ROOT / "README.md")}
    assert [page for page in PAGES[1:] if page.resolve() not in linked_paths] == []


def test_documentation_paths_in_source_files_exist():
    paths = [ROOT / "pyproject.toml"]
    paths += [path for directory in SOURCE_DIRECTORIES for path in (ROOT / directory).rglob("*")]
    broken_references = [
        (path.relative_to(ROOT), target, anchor)
        for path in paths
        if path.is_file() and path.suffix in SOURCE_SUFFIXES
        for target, anchor in re.findall(
            r"(?<![\w/])(docs/[\w/-]+\.md)(?:#([\w-]+))?", path.read_text("utf-8", errors="replace")
        )
        if not is_valid_target(ROOT / target, anchor)
    ]
    assert broken_references == []


def test_language_model_example_runs(run_examples):
    assert run_examples("guides/language-models.md")["table"].log_probs.shape[1] == 12


def test_handwriting_example_prints_the_lexicon_entries(run_examples, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    run_examples("guides/read-handwriting.md")
    first_words = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert first_words == ["Kamouraska", "Chibougamau", *"11111"]
