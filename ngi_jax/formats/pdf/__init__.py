"""Searchable PDF: the scan, with invisible text on each word."""
