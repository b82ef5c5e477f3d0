"""Output formats for the pages of a register."""
