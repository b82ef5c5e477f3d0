"""The metrics of `ngi-jax evaluate`, and the HTML report that `--report` writes."""
