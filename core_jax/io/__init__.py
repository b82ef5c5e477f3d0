"""File formats and on-disk caches."""
