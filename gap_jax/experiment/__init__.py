"""The GAP paper's comparison of pointer losses: matched training runs, and their error analysis."""
