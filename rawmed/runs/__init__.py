"""The run folder, and how its stages are written, stamped and resumed."""
