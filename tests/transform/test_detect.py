import pytest

from etl.engine import Engine
from etl.extract.model import Cells
from etl.transform.detect import detect_types


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ("1|-20", ("int", None)),
        ("1|02", None),
        ("1|" * 200 + "x", None),
        ("+33|+49", None),
        ("1.50|2", ("decimal", None)),
        ("1.234|2", ("decimal", None)),
        ("1,5|1.234,5", ("decimal", ",")),
        ("1,234|2", None),
        ("7e400|1E5", None),
        ("10.100.200.101", None),
        ("TRUE|false", ("bool", None)),
        ("NO|NO", None),
        ("2024-01-02|2024-01-03 00:00", ("date", None)),
        ("03/04/2024|04/25/2024", ("date", "%m/%d/%Y")),
        ("03/04/2024", None),
        ("2024-01-02|2024-02-30", None),
        ("2024-01-02|2024-01-03 09:30", ("datetime", None)),
    ],
)
def test_types_lose_nothing(texts, expected):
    rows = [[text] for text in texts.split("|")]
    with Engine() as engine:
        table = engine.table_of("cells", ["c0"], [rows])
        cells = Cells(
            file="", table=table, header=["a"], columns={}, count=len(rows), lines=list, delimiter=","
        )
        assert detect_types(engine, cells).get("c0") == expected
