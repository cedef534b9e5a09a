#!/bin/sh
# Loads the sample data and queries it, on the private server whatever REDIS_URL names.
set -eu

show() {
    printf '\n$ etl %s\n' "$*"
    .venv/bin/etl "$@" --url private
}

show load data/CSVs
show query --country France --title Owner
show query --price 15..20

cat <<END

To put etl on your PATH:

    . "$PWD/.venv/bin/activate"

The private server keeps running until \`etl server stop\`.
END
if [ -n "${REDIS_URL+set}" ]; then
    echo "REDIS_URL is set, so add --url private to reach this data."
fi
