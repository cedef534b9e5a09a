"""Reconciling: read back, plan, guard, apply."""
