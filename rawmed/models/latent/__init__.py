"""The TempoTransformer: one transformer step a token."""
