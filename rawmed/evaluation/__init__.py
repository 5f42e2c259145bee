"""Does it look real, is it useful, is it safe to share? One file for each family of metrics."""
