"""Converts word lists and n-gram files to the decoder's n-gram tables."""
