"""Neural network layers and decoding, shared by both models."""
