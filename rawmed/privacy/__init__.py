"""Identifier detection, generalization and suppression, and the attacks that check the output."""
