"""Reading what Redis holds."""
