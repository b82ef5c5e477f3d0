"""Batching, compiled executables and the `Recognizer`."""
