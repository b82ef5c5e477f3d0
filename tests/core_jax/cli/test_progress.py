import sys
from itertools import count

from core_jax.cli import progress


def test_short_job_displays_nothing(capsys):
    assert list(progress.track_progress(range(500), 500)) == list(range(500))
    assert capsys.readouterr() == ("", "")


def test_long_job_logs_a_line_per_interval(capsys, monkeypatch):
    monkeypatch.setattr(progress, "monotonic", count(0, 10).__next__)
    list(progress.track_progress(range(8), 8, "pages"))
    assert capsys.readouterr() == ("", "4 of 8 pages, 0:00:40 remaining\n7 of 8 pages, 0:00:10 remaining\n")


def test_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(progress, "monotonic", count(0, 10).__next__)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    list(progress.track_progress(range(3), 2, "pages"))
    output, errors = capsys.readouterr()
    assert not output and "3/3" in errors
