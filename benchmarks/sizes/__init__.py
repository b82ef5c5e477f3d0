"""Every command and Python entry point, on a typical input and on larger ones."""
