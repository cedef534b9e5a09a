import csv
from pathlib import Path

import pytest

from benchmarks import northwind
from tests.support import SAMPLES


def column(path, *names):
    with open(path, encoding="utf-8", newline="") as file:
        return [tuple(row[name] for name in names) for row in csv.DictReader(file)]


def test_the_samples_are_current(tmp_path):
    northwind.write_samples(tmp_path)
    fresh, kept = ({path.name: path.read_bytes() for path in f.glob("*.csv")} for f in (tmp_path, SAMPLES))
    assert fresh == kept, "run `make data`"


@pytest.mark.parametrize(
    ("table", "name", "other", "id"),
    [
        ("orders", "CustomerID", "customers", "CustomerID"),
        ("orders", "EmployeeID", "employees", "EmployeeID"),
        ("orders", "ShipVia", "shippers", "ShipperID"),
        ("order_details", "OrderID", "orders", "OrderID"),
        ("order_details", "ProductID", "products", "ProductID"),
        ("products", "CategoryID", "categories", "CategoryID"),
        ("products", "SupplierID", "suppliers", "SupplierID"),
        ("employee_territories", "TerritoryID", "territories", "TerritoryID"),
        ("territories", "RegionID", "regions", "RegionID"),
    ],
)
def test_the_samples_name_only_rows_that_exist(table, name, other, id):
    assert set(column(SAMPLES / f"{table}.csv", name)) <= set(column(SAMPLES / f"{other}.csv", id))


@pytest.mark.parametrize("table", northwind.TABLES)
def test_ids_stay_distinct_at_any_size(table):
    northwind.write_table(table, Path("large.csv"), 2_000, seed=3)
    id = northwind.TABLES[table].header.split()[: 2 if "_" in table else 1]
    assert len(set(column("large.csv", *id))) == 2_000
