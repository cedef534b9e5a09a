#!/bin/sh
# Runs a command three times: with Redis 6.2, the newest Redis and Valkey.
set -eu
. scripts/conda.sh

conda_install redis-6.2 redis-server=6.2
conda_install redis redis-server
conda_install valkey valkey-server

failed=
for program in redis-6.2/bin/redis-server redis/bin/redis-server valkey/bin/valkey-server; do
    "$TOOLS/$program" --version
    # First on the PATH too, so that it runs the private server.
    PATH="$TOOLS/${program%/*}:$PATH" ETL_TEST_SERVER="$TOOLS/$program" "$@" || failed="$failed ${program%%/*}"
done
if [ -n "$failed" ]; then
    echo "Failed with:$failed" >&2
    exit 1
fi
