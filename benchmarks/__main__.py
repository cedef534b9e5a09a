"""Runs the suites in benchmarks/suites, and prints a Markdown table."""

import argparse
import importlib
import pkgutil
import tempfile
from pathlib import Path

from benchmarks.harness import Bench, print_row, run_process
from tests.support.servers import RedisServer

SUITES = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("suites"))])]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(SUITES)} (default: all)")
parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
parser.add_argument("--rounds", type=int, default=3, help="turns for each contender")
parser.add_argument("--folder", type=Path, help="keep the generated files here")
options = parser.parse_args()

with tempfile.TemporaryDirectory(prefix="etl-bench-") as scratch:
    folder = options.folder or Path(scratch)
    folder.mkdir(parents=True, exist_ok=True)
    run_process(["true"])  # Starts the launcher, so that no turn pays for that.
    print_row("Work", "etl", "Peer", "Times as fast", "Target")
    print_row(*["---"] * 5)
    for name in options.suites or SUITES:
        with RedisServer() as server:
            suite = importlib.import_module(f"benchmarks.suites.{name}")
            suite.run(Bench(server, folder.resolve(), options.scale, options.rounds))
