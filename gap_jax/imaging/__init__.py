"""Image analysis without a network: glyphs, rules and skew."""
