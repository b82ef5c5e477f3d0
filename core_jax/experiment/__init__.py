"""Confidence intervals, tables and plots for comparisons of training runs."""
