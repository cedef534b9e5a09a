#!/bin/sh
# Usage: make-venv.sh PYTHON FOLDER PIP-ARGUMENT...
set -eu
python=$1 folder=$2
shift 2

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "etl needs Python 3.11 or later. Name one with: make PYTHON=python3.11" >&2
    exit 1
fi
echo "Installing etl into $folder"
[ -x "$folder/bin/pip" ] || "$python" -m venv "$folder"
"$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
