"""Statistics of the training split that a generator may disclose."""
