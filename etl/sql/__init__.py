"""SQL over the tables: sqlglot finds what Redis can narrow, and DuckDB gives the answer."""
