"""Cells in, the checked rows that Redis should hold out."""
