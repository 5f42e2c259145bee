"""Event <-> block of tokens, with the rules for what is legal."""
