"""Health-state inference, event synthesis and the report generators."""
