"""Completion, through the script that bash runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import SAMPLES

SCRIPT = """
eval "$(_ETL_COMPLETE=bash_source etl)"
COMP_WORDS=(etl "$@") COMP_CWORD=$#
_etl_completion etl
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("query --title Sales\\ R", "Sales\\ Representative"),
        ("query customers --sort -Comp", "-Company"),
        ("query customers --sort City --lim", "--limit"),
        ("drop cu", "customers"),
        ("get --url URL cu", "customers"),
    ],
)
def test_bash_is_offered_one_word(store, server, monkeypatch, line, offered):
    store.load(SAMPLES / "customers.csv")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if "URL" in line:
        monkeypatch.delenv("REDIS_URL")
    words = re.split(r"(?<!\\) ", line.replace("URL", server.url))
    result = subprocess.run(
        ["bash", "-c", SCRIPT, "bash", *words], capture_output=True, text=True, timeout=30
    )
    assert result.stdout == offered + "\n"
