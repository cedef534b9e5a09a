"""A search log, and the script that Redis's manual would have you write to load one.

python benchmarks/searches.py FILE | redis-cli --pipe
"""

import csv
import random
import sys
from datetime import UTC, datetime, timedelta

START = datetime(2024, 1, 1, tzinfo=UTC)
_WORDS = "light river stone garden winter paper silver night harbour field letter house".split()  # noqa: SIM905


def write_searches(path, rows, *, days):
    """In time order, to the second, as a web server would log them."""
    chance = random.Random(1)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["searched_at", "user", "zip", "query"])
        for second in sorted(chance.randrange(days * 86_400) for _ in range(rows)):
            at = (START + timedelta(seconds=second)).isoformat().replace("+00:00", "Z")
            query = " ".join(chance.choices(_WORDS, k=chance.randint(1, 4)))
            writer.writerow([at, chance.randrange(100_000), f"{chance.randrange(100_000):05}", query])
    return path


def print_commands(path):
    """It relies on the file being in order, and checks nothing."""
    last, sequence = None, 0
    with open(path, newline="") as file, open(sys.stdout.fileno(), "w", 1 << 16, newline="") as out:
        rows = csv.reader(file)
        next(rows)
        for at, user, zip, query in rows:
            ms = int(datetime.fromisoformat(at).timestamp() * 1000)
            last, sequence = ms, sequence + 1 if ms == last else 0
            id = f"{ms}-{sequence}"
            out.write(
                f"*11\r\n$4\r\nXADD\r\n$21\r\nsearch_log:{at[:10]}\r\n${len(id)}\r\n{id}\r\n"
                f"$11\r\nsearched_at\r\n${len(at)}\r\n{at}\r\n$4\r\nuser\r\n${len(user)}\r\n{user}\r\n"
                f"$3\r\nzip\r\n${len(zip)}\r\n{zip}\r\n$5\r\nquery\r\n${len(query.encode())}\r\n{query}\r\n"
            )


if __name__ == "__main__":
    print_commands(sys.argv[1])
