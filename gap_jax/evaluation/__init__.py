"""Evaluation on labeled tables, and the HTML report of `gap-jax evaluate --report`."""
