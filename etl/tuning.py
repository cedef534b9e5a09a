"""The sizes and thresholds that trade speed against memory. None of them changes a result.

Code reads them as `tuning.NAME` when it runs, so a test can shrink one to reach a large table's path with
a few rows. The limits that the manual states are in `limits.py`.
"""

import time

RATE_CLOCK = time
"""What `max_rate` reads the time from and sleeps with. A test gives one that doesn't really wait."""


# Reading files

TEXT_BLOCK_BYTES = 1 << 18
"""How much text is decoded and looked over at once."""
TEXT_PART_BYTES = 16_000_000
"""The least size of the pieces of a large file that DuckDB reads side by side."""
JSON_BATCH_BYTES = 50_000
"""How much JSON is turned into rows at once."""
FETCH_ATTEMPTS = 4
"""How often a download is tried when the network or the server fails. The manual states it."""
FETCH_PAUSE_SECONDS = 1.0
"""The pause after the first such failure. It doubles each time."""
FETCHES_AT_ONCE = 8
"""How many remote files or folders are asked for side by side. The manual states it."""
FETCH_ROWS = 1_000
"""How many rows are taken from a database's cursor at once."""


# Transforming rows

VALUES_PARSED_IN_PYTHON = 2_000
"""Up to this many distinct values of a column, Python parses them sooner than SQL is built for them."""
EXPRESSION_GROUPS = 4
"""Up to this many mixes of its numbers' sizes, an `expr` is computed by one query for each mix."""
EXPRESSION_GROUPS_UNSPLIT = 32
"""Rows with more mixes than this that can't be computed together are tried again in two halves."""
EXPRESSION_ROWS = 1_000
"""For how many rows of an SQL write, or of its refresh, one query computes an `expr`."""
STACKED_ROWS = 1_000
"""Up to this many rows, the same aggregate of hundreds of columns is planned once, on the columns stacked."""
MOST_JOINS = 12
"""Planning more joins at once, or more queries over one wide subquery, takes longer than copying the rows."""
SHEET_TEXT_UNCOUNTED = 500_000_000
"""A sheet's shared strings are counted, in a second pass, if they could add up to more bytes than this."""
SHEET_CELL_BYTES = 32
"""The least memory that a sheet takes for each cell of its rectangle, and again for each filled cell."""
FIRST_MEMORY_LIMIT = 400_000_000
"""The bytes that DuckDB may use at first. The limit grows when the work needs more."""
PARTS_READ_IN_PLACE = 4
"""More part files than this are copied into one table, because each part of a union takes its own memory."""


# Reading a table back, and writing it in batches

STEP_ROWS = 3_990
"""The most rows in one step, or transaction, of a large load. One command can name this many ids."""
WINDOW_STEPS = 100
"""The most steps whose commands DuckDB builds at once."""
COMPARE_BYTES = 500_000
"""About how many bytes of rows one request reads back to compare."""
RESTORE_LEAST_FIELDS = 5
"""A large first load sends ready-made hashes if an average row has at least this many values."""
RESTORE_LEAST_FILL = 1 / 3
"""Such a row must also have a value in this share of its fields."""
SCANNED_FROM_KEYS = 10_000
"""Before a load asks whether this many new keys exist, it checks if a scan of the database is shorter."""
MANY_INDEXES = 20
"""With more indexes than this, a load copies their columns once, and plans their commands in groups."""
SLOW_LINK_SECONDS = 0.003
"""Where a round trip takes longer than this, a load reads more in each, and several keys at once."""
SLOW_LINK_PAGES = 5
"""How many pages of members one command then reads."""
SLOW_LINK_REQUESTS = 6
"""How many more requests for rows may then be on their way."""
SLOW_LINK_STALL_SECONDS = 0.04
"""A large load's steps then share transactions that take Redis about this long."""
PAGE = 10_000
"""How many members of an index key one command reads."""
SET_READ_WHOLE = 150_000
"""A load reads a set of up to this size with SMEMBERS, in some 20 ms: half of what SSCAN costs the server."""
LIST_READ_WHOLE = 50
"""A write of single rows reads a list whole if it has at most this many members for each changed one."""
LIST_OUTPUT_READ_WHOLE = 2_000
"""It reads all rows of an output's list up to this length, since a search takes more round trips."""
LIST_WALK_MEMBERS = 2_000_000
"""Such a write rewrites a list if changing it in place would make the server walk more members than this."""


# A table's write, and Spark

ONE_TRANSACTION_ROWS = 10_000
"""Up to this many changed rows of a table are one transaction. The manual promises this figure."""
GATHERED_BYTES = 1 << 16
"""Small steps share a transaction until they have this many bytes together."""
TRACKED_KEYS_A_STEP = 1_000
"""How many keys one transaction of a drop or a renewal takes."""
DEADLINES_SAMPLED = 1_000
"""Of how many rows, and how many keys of each index, a load checks the deadline."""
RECHECK_MOST_CHANGED = 0.25
"""Once more than this share of the rows has changed, a full comparison is quicker than one of those rows."""
RECHECK_FEW_CHANGED = 1_000
"""Up to this many changed rows are compared alone, whatever their share."""
MOST_RELATED_IDS = 50_000
"""A merge that concerns more rows than this of a related table reads that table whole."""
MOST_VALUES_ASKED = 2_000
"""A write that seeks other rows by more values than this reads all rows, and doesn't ask an index."""
SPARK_CHUNK_ROWS = 250_000
"""How many rows a Spark task plans and writes at a time."""
SPARK_DELETES_AT_ONCE = 100_000
"""How many of an overwrite's deletes the driver plans at a time."""
SPARK_MOST_PLANS = 20
"""How often a task plans again when another task's keys look like a stranger's."""


# The server, and single rows

JOBS_IN_LOCKSTEP = 40
"""How many tables share the round trips of their small reads."""
LOCK_MILLISECONDS = 5_000
"""How long a lock outlasts a holder that has died."""
UNGUARDED_WRITE_BYTES = 8_192
"""A write of rows whose commands are no longer than this doesn't ask for the server's memory first."""
SENTINEL_ANSWER_SECONDS = 1.0
"""How long the Sentinels' answer to "which is the primary?" is used before they are asked again."""
REPLICA_RECOUNT_SECONDS = 1.0
"""How long writes of rows go on believing that a server has no replicas."""


# Queries

QUERY_SAMPLE_ALONE = 2_000
"""How many ids the survey reads for a query's only condition. If those are all, it saves a round trip."""
QUERY_SAMPLE = 16
"""The same for each of several conditions."""
QUERY_READ_COST = 0.4
"""About how many microseconds it takes to read one member of an index."""
QUERY_FIELD_COST = 1.5
"""The same, to read one field of one row."""
QUERY_ROUND_TRIP_COST = 80
"""The same, for a round trip."""
QUERY_MOST_COMBINED = 100_000
"""The most members that one SINTER or SDIFF goes through, since it holds up the server meanwhile."""
QUERY_MOST_HELD = 1_000
"""The most candidates whose rows are read before it is certain which of them will be printed."""
QUERY_SEEK_FROM = 200
"""From this offset on, a walk through a sorted set counts the rows before the page, and skips them."""
QUERY_MANY_IDS = 5_000
"""From this many ids on, only those near the page are sorted."""
QUERY_PAGE_MARGIN = 16
"""The least number of sampled ids by which "near the page" reaches beyond it, on each side."""
QUERY_SORTED_IN_MEMORY = 250_000
"""How many of a whole table's ids are sorted in memory at once."""
QUERY_LEAST_BATCH = 80
"""The fewest rows that are worth fetching as a batch of their own."""
GEO_PLACES_AT_ONCE = 50_000
"""The most places that one search of a circle gives. A fuller circle is read in pages."""
QUERY_RESTART_SECONDS = 0.2
"""For at least this long, a read that writes interrupt starts again. Then it copies rows, and catches up."""
QUERY_MOST_WRITTEN = 200_000
"""The most rows that may be written during such a read, since it keeps their ids in memory."""
WRITE_LOG_ENTRIES = 2_000
"""About how many writes of single rows the write log of a partition keeps."""
WRITE_LOG_ENTRY_BYTES = 2_000
"""A write whose ids are longer than this together isn't logged. The manual states it."""
WRITE_LOG_READ_SECONDS = 0.1
"""How often a long read reads the write log."""


# SQL, scans and streams

SHORT_STATEMENT_CHARACTERS = 10_000
"""An SQL statement up to this length is parsed whole, and its tree is cached."""
SQL_CHUNK_CELLS = 50_000
"""How many cells of an SQL answer are taken from DuckDB at a time."""
STREAM_BATCH_ENTRIES = 5_000
"""The most entries in one transaction of a stream's load."""
ARCHIVE_ROUND_ENTRIES = 200_000
"""How many entries are sent to Elasticsearch before they are deleted from Redis."""
CHANGES_PAGE_ENTRIES = 200
"""How many changes a watcher reads from one partition at a time."""
