"""Refusals, all of which come before the first write."""
