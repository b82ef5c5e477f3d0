"""The language-shift experiment: its runs, their evaluation, and the tables and plot of the results."""
