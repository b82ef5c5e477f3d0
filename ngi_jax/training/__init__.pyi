from .run_setup import build_task as build_task
from .run_setup import load_configured_rows as load_configured_rows
from .run_setup import load_sample_sets as load_sample_sets
from .run_setup import resolve_setup as resolve_setup
from .run_setup import run as run
