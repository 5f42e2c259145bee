"""Membership and attribute inference attacks on synthetic output, for stays and visits alike."""
