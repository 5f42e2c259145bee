"""Every generator on the same splits, with the same training time, scored by `rawmed evaluate`."""
