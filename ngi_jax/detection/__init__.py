"""Finds the text lines of a page: their baselines, polygons and reading order."""
