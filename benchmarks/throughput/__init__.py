"""Throughput of this toolkit and of the baselines."""
