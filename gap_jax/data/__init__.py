"""Labeled tables: datasets, synthetic rendering, augmentation and training batches."""
