"""One module for each area. Its `run(bench)` prints rows of the results table."""
