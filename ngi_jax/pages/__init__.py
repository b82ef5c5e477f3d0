"""ALTO and PAGE XML: parsing, line cropping, and writing predictions back. This module imports nothing."""
