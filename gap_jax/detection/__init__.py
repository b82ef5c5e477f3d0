"""Finds the tables on a page image."""
