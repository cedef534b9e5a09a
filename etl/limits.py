"""The largest input that is read. docs/files.md states the same figures."""

ROW_BYTES = 8_000_000
"""A row, and so also a line and a cell."""
COLUMNS = 2_000
EMPTY_COLUMNS = 32
"""More trailing empty columns than this are cut off before DuckDB sees them."""
TITLE_ROWS = 100
"""How far down the header is looked for."""
WORKBOOK_BYTES = 1_000_000_000
SHEET_CELLS = 100_000_000
"""The rectangle around a sheet's filled cells, all of which is held in memory."""
SPARSE_SHEET_CELLS = 3_000_000
"""The same, where fewer than one cell in `SPARSE_SHEET_RATIO` is filled."""
SPARSE_SHEET_RATIO = 30
MAPPING_BYTES = 1_000_000
"""A mapping's YAML, also with its aliases written out. docs/mapping.md states it."""

ROW_TOO_LONG = f"the row is longer than the limit of {ROW_BYTES // 1_000_000} MB"
TOO_MANY_COLUMNS = f"there are more columns than the limit of {COLUMNS:,}"

COMMAND_WORDS = 3_999
"""The words of one Redis command, its name included. ElastiCache Serverless takes no more. docs/servers.md
states it, and `server/splitting.py` splits longer commands."""

# Fetching. docs/sources.md states these.
DOWNLOAD_WAIT_SECONDS = 60
"""The longest wait for more of a remote file, unless the user gives another."""
EXPORT_WAIT_SECONDS = 3_600
"""The same for a database or a command, which may work for long before its first row."""

# SQL. docs/sql.md states these.
STATEMENT_CHARACTERS = 5_000_000
STATEMENT_WORDS = 100_000
"""Its names, keywords and values, each of which takes about 5 KB. An INSERT's plain rows don't count."""
SQL_SECONDS = 60
"""How long DuckDB may work on one statement."""
SQL_BYTES = 500_000_000
"""The size of a statement's answer, of DuckDB's memory, and of the files that DuckDB spills to."""
SQL_INPUT_BYTES = 50_000_000
"""The two limits above grow by as much again for each such amount that a statement reads from Redis."""

JSON_DEPTH = 100
"""How deeply the value of a json field may nest."""
