"""Geometry around the table network: groups its input boxes, and corrects its grid by the rules."""
