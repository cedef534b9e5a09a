"""What messy spellings, lookups and expressions cost, against a file that has the result ready."""

import csv
from dataclasses import replace

from benchmarks.loading import csv_file, customers, made


def run(bench):
    clean, client = customers(bench, bench.rows(1_000_000)), bench.server.client

    def rows():
        with clean.path.open(encoding="utf-8", newline="") as file:
            yield from csv.reader(file)

    def write_messy(path):
        with path.open("w", encoding="cp1252", errors="replace", newline="") as file:
            writer = csv.writer(file, delimiter=";", lineterminator="\r\n")
            writer.writerows([["Nightly export"], []])
            writer.writerows(
                [row[0], f" {row[1]} ", *row[2:-1], row[-1].replace(".", ","), ""] for row in rows()
            )

    messy = made(clean.path.with_stem(clean.path.stem + "-messy"), write_messy)
    bench.compare(
        "First load of a messy file",
        lambda: bench.etl("load", messy, "--mapping", clean.mapping(bench.folder), "--encoding", "cp1252"),
        {"the clean file": (lambda: clean.load(bench), 1 / 1.3)},
        before=client.flushall,
    )

    country = clean.header.index("Country")
    zones = {name: f"Zone {len(name)}" for name in {row[country] for row in rows()}} | {"Country": "Zone"}
    zone_file = csv_file(
        bench.folder / "zones.csv", lambda: sorted(zones.items(), key=lambda it: it[0] != "Country")
    )
    fields = {name: {} for name in clean.header} | {
        "Credit": {"type": "decimal"},
        "Zone": {"lookup": "zones.Zone", "by": "Country"},
        "Limit": {"expr": "Credit * 2", "type": "decimal"},
    }

    def ready_rows():
        for number, row in enumerate(rows()):
            yield [*row, zones[row[country]], f"{float(row[-1]) * 2:.2f}" if number else "Limit"]

    def with_zones():
        client.flushall()
        zone_mapping = bench.folder / "zones.yaml"
        zone_mapping.write_text("{table: zones, id: Country, fields: {Country: {}, Zone: {}}}")
        bench.etl("load", zone_file, "--mapping", zone_mapping)

    ready = replace(clean, path=csv_file(clean.path.with_stem(clean.path.stem + "-ready"), ready_rows))
    ready = replace(ready, more={"fields": fields | {"Zone": {}, "Limit": {"type": "decimal"}}})
    bench.compare(
        "First load with a lookup and an expression",
        lambda: replace(clean, more={"fields": fields}).load(bench),
        {"those columns in the file": (lambda: ready.load(bench), 1 / 1.2)},
        before=with_zones,
    )
