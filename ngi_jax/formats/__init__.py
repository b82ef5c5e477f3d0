"""Output formats: predictions as text, TSV, CSV or JSON Lines, and TSV tables."""
