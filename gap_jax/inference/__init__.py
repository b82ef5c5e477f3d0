"""Batching, compiled executables, OCR and the `TableRecognizer`."""
