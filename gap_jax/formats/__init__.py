"""Parsers and serializers: HTML, OTSL, word boxes, and collections of tables."""
