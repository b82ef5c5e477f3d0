"""Output formats for predicted tables."""
