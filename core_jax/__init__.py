"""Code shared by the handwriting and table models. This file imports nothing; import the submodules."""
