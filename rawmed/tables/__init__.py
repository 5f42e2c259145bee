"""From tokens to validated rows, and from rows to files in the source's schema."""
