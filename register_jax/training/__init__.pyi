from .run_setup import build_task as build_task
from .run_setup import run as run
