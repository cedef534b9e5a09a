"""One file gives a new kind its own mapping keys, rules for rows, condition, order and schema."""

import json
import subprocess

import pytest

import etl
from scripts.mapping_schema import schema_text
from tests.support import ETL, on_both, write

pytestmark = pytest.mark.usefixtures("extra_kinds")

ROOMS = "id,floor,w,h\n1,a,2,3\n2,a,5,2.5\n3,b,9,9\n4,a,4,4\n5,a,,4\n"


def write_mapping(area="width: w, height: h"):
    write(
        "configs/rooms.yaml",
        f"""
        table: rooms
        id: id
        fields: {{id: {{type: int}}, floor: {{}}, w: {{type: int}}, h: {{type: decimal}}}}
        indexes:
          floor: {{field: floor}}
          area: {{type: area, {area}}}
        """,
    )


@on_both
def test_its_flag_orders_the_rows_unless_they_are_sorted_and_combines_with_others(cli):
    write_mapping()
    cli("load", write("rooms.csv", ROOMS))

    def ids(*flags):
        return cli("query", "rooms", "--area", "10m2", "--ids", *flags).stdout.split()

    assert ids() == ["3", "4", "2"]
    assert ids("--floor", "a") == ["4", "2"]
    assert ids("--sort", "id", "--limit", "2") == ["2", "3"]
    refused = cli("query", "rooms", "--area", "big")
    assert refused.exit_code == 2 and "'big' is not an area" in refused.stderr


def test_its_default_key_is_one_sorted_set(store, client):
    write_mapping()
    store.load(write("rooms.csv", ROOMS))
    assert client.zrange("rooms-all:area", 0, -1, withscores=True) == [
        ("1", 6),
        ("2", 12.5),
        ("4", 16),
        ("3", 81),
    ]


def test_one_field_may_stand_for_two_of_its_keys(store, client):
    write_mapping("width: w, height: w")
    store.load(write("rooms.csv", ROOMS))
    store.put("rooms", {"id": 6, "w": 7}, force=True)
    assert client.zmscore("rooms-all:area", [2, 6]) == [25, 49]


def test_its_rule_makes_a_bad_row_in_every_way_of_writing(store):
    write_mapping()
    write("rooms.csv", ROOMS + "6,a,-1,2\n")
    with pytest.raises(etl.DataError) as refusal:
        store.load("rooms.csv")
    assert [(it.line, it.value, it.reason) for it in refusal.value.problems] == [
        (7, "-1", "can't be a length")
    ]
    assert store.load("rooms.csv", max_errors=1).added == 5
    for attempt in (
        lambda: store.load(write("rooms.csv", "id,h\n1,-2\n"), merge=True),
        lambda: store.put("rooms", {"id": 1, "h": -2}, force=True),
        lambda: store.sql("UPDATE rooms SET h = -2", force=True),
    ):
        with pytest.raises(etl.DataError):
            attempt()
    assert store.get("rooms", 1)["h"] == 3


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("width: w", "'height' is missing in indexes.area"),
        ("width: w, heigth: h", "Did you mean height?"),
        ("width: w, height: floor", "'floor' is text"),
        ("width: w, height: x", "names 'x', which is no field"),
        ("width: w, height: ''", "indexes.area.height is empty"),
        ("width: w, height: h, field: w", "doesn't apply"),
        ("width: w, height: h, key: 'a:{value}'", "a single key"),
    ],
)
def test_its_mapping_keys_are_checked(cli, keys, said):
    write_mapping(keys)
    result = cli("load", write("rooms.csv", ROOMS))
    assert result.exit_code == 2 and said in result.stderr and "line 6" in result.stderr


def test_the_schema_describes_its_keys():
    index = json.loads(schema_text())["properties"]["indexes"]["additionalProperties"]
    assert "area" in index["properties"]["type"]["enum"]
    assert index["properties"]["width"]["description"] == "The field with the width."
    assert {"required": ["width", "height"]} in [rule["then"] for rule in index["allOf"]]


def test_an_etl_without_the_kind_refuses_the_table(cli):
    write_mapping()
    cli("load", write("rooms.csv", ROOMS))
    result = subprocess.run([*ETL, "query", "rooms"], capture_output=True, text=True)
    assert result.returncode == 1 and "Upgrade etl" in result.stderr
