"""How real, useful and safe synthetic visits are."""
