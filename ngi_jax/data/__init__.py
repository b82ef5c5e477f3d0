"""Dataset loading and the training input pipeline."""
