"""Synthetic training images: rendered text, lines stitched from real words, and surrounding clutter."""
