"""The transformer, and the heads that turn its state into events."""
