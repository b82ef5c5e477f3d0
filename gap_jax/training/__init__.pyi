from .run_setup import RunSetup as RunSetup
from .run_setup import build_task as build_task
from .run_setup import resolve_setup as resolve_setup
from .run_setup import run as run
