"""Tables' status in Prometheus's text format."""

from collections.abc import Callable, Iterator

from etl.load.status import TableStatus

OUTCOMES = ("added", "changed", "deleted", "unchanged", "rejected")


def metrics(tables: list[TableStatus], namespace: str | None) -> Iterator[str]:
    def of_summary(name: str) -> Callable[[TableStatus], float | None]:
        return lambda table: getattr(table.runs[0].summary, name, None) if table.runs else None

    gauges: dict[str, tuple[str, Callable[[TableStatus], float | None]]] = {
        "table_rows": ("Rows in the table.", lambda table: table.rows),
        "table_healthy": ("0 if the table has failed or is overdue.", lambda table: int(table.healthy)),
        "last_success_timestamp_seconds": (
            "When the last successful load ended.",
            lambda table: int(table.loaded.timestamp()) if table.loaded else None,
        ),
        "last_run_exit_code": (
            "The last run's exit code.",
            lambda table: table.runs[0].exit_code if table.runs else None,
        ),
        "last_run_duration_seconds": ("How long the last run took.", of_summary("seconds")),
        **{
            f"last_run_{name}_rows": (f"Rows {name} in the last run.", of_summary(name))
            for name in ("read", *OUTCOMES)
        },
    }
    # Neither a table's name nor a namespace can hold a character that a label would have to escape.
    labels = f',etl_namespace="{namespace}"' if namespace else ""
    for name, (meaning, value_of) in gauges.items():
        yield f"# HELP etl_{name} {meaning}"
        yield f"# TYPE etl_{name} gauge"
        for table in tables:
            if (value := value_of(table)) is not None:
                yield f'etl_{name}{{table="{table.table}"{labels}}} {value}'
