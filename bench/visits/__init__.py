"""MSIC against its ablations and baselines."""
