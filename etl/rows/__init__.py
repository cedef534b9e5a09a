"""Reads and writes of single rows, and the one path by which they and SQL change a table."""
