"""The direct codec: nothing is learnt, and a cell is one token."""
