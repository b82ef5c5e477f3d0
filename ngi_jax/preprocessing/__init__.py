"""Preprocessing: converts word and line images to the arrays that the network takes as input."""
