import textwrap
from pathlib import Path

import click
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from etl.errors import UsageError
from etl.mapping.model import CsvOptions, Field, IndexSpec, Mapping, Operation
from etl.mapping.names import QUERY_FLAGS, header_key
from etl.table.mappings import check_mapping, parse_mapping, read_mapping

BASE = """\
table: shops
id: ID
fields:
  ID: {type: int}
  City:
  Price: {type: decimal}
"""
NEXT_LINE = 7


def parse(text):
    return parse_mapping(textwrap.dedent(text), "shops.yaml")


def refusal(text):
    with pytest.raises(UsageError) as caught:
        parse(text)
    assert caught.value.file == "shops.yaml"
    assert caught.value.hint
    return caught.value


def test_every_part_reaches_the_model():
    mapping = parse("""
        table: shops
        source: shops*.csv
        id: [ID, City]
        default: yes
        nulls: [NULL, NO, ~, 007]
        fields:
          ID: {from: ShopID, type: int, min: 1}
          City:
          NO: {default: null, optional: True}
        indexes:
          city: {field: City, type: list, order: ID, spaces: ""}
        csv: {delimiter: ";", encoding: cp1252, decimal: ","}
        op: {from: Action, delete: D}
        max_deletes: 500
        ttl: 1d12h
    """)
    assert mapping == Mapping(
        table="shops",
        source=("shops*.csv",),
        id=("ID", "City"),
        default=True,
        nulls=("NULL", "NO", "~", "007"),
        fields={
            "ID": Field(columns=("ShopID",), type="int", min="1"),
            "City": Field(),
            "NO": Field(default="null", optional=True),
        },
        indexes={"city": IndexSpec(field="City", type="list", order="ID", spaces="")},
        csv=CsvOptions(delimiter=";", encoding="cp1252", decimal=","),
        op=Operation(column="Action", delete=("D",)),
        max_deletes="500",
        ttl="1d12h",
    )
    check_mapping(mapping)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("indxes: {}", "Did you mean indexes?"),
        ("  Fax: {optinal: true}", "Did you mean optional?"),
        ("id: City", "also on line 2"),
        ("  City: {}", "also on line 5"),
        ("  ci_ty: {}", "differ only in case"),
        ("  Fax: int", "takes keys and values, not 'int'"),
        ("  Fax: {type: integer}", "Use one of: text, int"),
        ("  Fax: {type:int}", "Write `key: value`"),
        ("  Fax: {expr: round(Price, 2)}", "Put text in quotes"),
        ("  Fax: {optional: maybe}", "true, false"),
        ("  Fax: {format: '%d'}", "doesn't apply to the type text"),
        ("  Fax: {type: date, timezone: UTC}", "doesn't apply to the type date"),
        ("  Fax: {type: date, format: DD/MM/YYYY}", "doesn't spell a date"),
        ("  Fax: {type: date, format: '%d/%M/%Y'}", "doesn't spell a date"),
        ("  Fax: {pattern: '[a'}", "not a regular expression"),
        ("  Fax: {type: int, min: few}", "'few'"),
        ("  Fax: {type: int, min: 10, max: 9}", "is above max"),
        ("  Fax: {type: date, default: soon}", "'soon'"),
        ("  Fax: {type: int, max: 5, default: 6}", "'6'"),
        ("  Fax: {type: bool, one_of: [yes, perhaps]}", "'perhaps'"),
        ("  Fax: {lookup: a.B}", "has lookup but no by"),
        ("  Fax: {by: City}", "has by but no lookup"),
        ("  Fax: {lookup: a, by: City}", "names no field"),
        ("  Fax: {lookup: a.B, by: Cty}", "Did you mean City?"),
        ("  Fax: {lookup: a.B, by: Fax}", "the field itself"),
        ("  Fax: {lookup: shops.Prize, by: ID}", "Did you mean Price?"),
        ("  Fax: {lookup: a.B, by: City, expr: '1'}", "both expr and lookup"),
        ("  Fax: {references: a.ID}", "can't be the name of a table"),
        ('  "": {}', "is empty"),
        ('  "a\\0": {}', "NUL"),
        ("  Fax: {default: a\0}", "control character"),
        ("  Fax: {default: “none”}", "curly quote"),
        ("\xa0\xa0Fax: {}", "no-break space"),
        ("\tFax: {}", "indented with a tab"),
        ("source: *.csv", "starts with a symbol"),
        ("source: *csv", "starts with * in quotes"),
        ("source: !!python/name:os.getcwd", "no YAML tags"),
        ("key: {id}", "takes text"),
        ("key: shop", "must hold {id}"),
        ("key: shop:{id}:{id}", "no braces but one {id}"),
        ("key: '{shop}:{id}'", "no braces but one {id}"),
        ("key: etl:{id}", "under etl:"),
        ("key: '{id}'", "under etl:"),
        ("ttl:", "has no value"),
        ("ttl: 60", "not a length of time"),
        ("max_age: 0h", "above zero"),
        ("max_deletes: 101%", "up to 100%"),
        ("max_deletes: 0.1", "up to 100%"),
        ("timezone: Europe/Pariss", "Did you mean Europe/Paris?"),
        ("timezone: ../x", "not a time zone"),
        ("csv: {encoding: hex}", "not a text encoding"),
        ("csv: {delimiter: ab}", "can't separate columns"),
        ("csv: {decimal: ;}", "Use one of: '.', ','."),
        ("op: {from: Action}", "'delete' is missing in op"),
        ("op: {from: Action, delete: []}", "is empty"),
        ("indexes: {city: {}}", "'field' is missing in indexes.city"),
        ("indexes: {city: {field: city}}", "Did you mean City?"),
        ("indexes: {sort: {field: City}}", "named like a flag"),
        ("indexes: {not-city: {field: City}}", "named like a flag"),
        ("indexes: {my city: {field: City}}", "can't be a flag"),
        ("indexes: {a: {field: City, type: sets}}", "Did you mean set?"),
        ("indexes: {a: {field: City, type: range}}", "'City' is text"),
        ("indexes: {a: {field: City, order: ID}}", "set the index's type to list"),
        ("indexes: {a: {field: City, type: list, order: Prize}}", "Did you mean Price?"),
        ("indexes: {a: {field: Price, type: range, spaces: .}}", "doesn't apply to a range index"),
        ("indexes: {a: {field: Price, split: ;}}", "needs text"),
        ("indexes: {a: {field: City, split: ''}}", "is empty"),
        ("indexes: {a: {field: City, key: city}}", "must hold {value}"),
        ("indexes: {a: {field: Price, type: range, key: 'p:{value}'}}", "a single key"),
        ("indexes: {a: {field: City, key: 'shops:{value}'}}", "same keys as the rows"),
        ("indexes: {a: {field: City}, b: {field: ID, key: 'shops-a:{value}'}}", "as the index 'a'"),
        ("--- {table: other}", "a second mapping"),
    ],
)
def test_a_fault_gives_its_line_and_what_to_do(line, said):
    error = refusal(f"{BASE}{line}\n")
    assert error.line == NEXT_LINE
    assert said in str(error)


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("shops", "my.shops", 1, "can't be the name of a table"),
        ("shops", "a:b", 1, "can't be the name of a table"),
        ("shops", "etl", 1, "under etl:"),
        ("id: ID", "id:\n- ID\n- Town", 4, "which is no field"),
        ("id: ID", "id: [ID, ID]", 2, "twice"),
        ("id: ID", "id: []", 2, "is empty"),
        ("id: ID", "", 1, "'id' is missing"),
        ("{type: int}", "{expr: '1'}", 2, "computed"),
        ("{type: int}", "{type: int", 5, "from line 4"),
        (BASE, "", 1, "not a mapping"),
        (BASE, "ID,City\n1,Lyon\n", 1, "not a mapping"),
    ],
)
def test_a_fault_in_the_required_keys(old, new, line, said):
    error = refusal(BASE.replace(old, new))
    assert error.line == line
    assert said in str(error)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + BASE,
        BASE.replace("\n", "\r\n"),
        BASE.replace("\n", "\r"),
        BASE.replace("\n", " \t\n"),
        BASE.replace(": ", ":\t"),
        BASE.replace("\n", "\n\t\n"),
        BASE.rstrip(),
        f"---\n{BASE}---\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    Path("m.yaml").write_bytes(saved.encode())
    assert read_mapping(Path("m.yaml")) == parse(BASE)


@pytest.mark.parametrize("format", ["%Y%m%d", "%d.%m.%y %H:%M", "%b %Y", "%Y-%j", "%Y-%m-%dT%H:%M:%S%z"])
def test_usual_date_formats_pass(format):
    assert parse(BASE + f"  At: {{type: datetime, format: '{format}'}}").fields["At"].format == format


def test_text_is_normalised_as_cells_are():
    assert "Café" in parse(BASE + "  Cafe\u0301:\n").fields


def test_a_file_that_cannot_be_read_is_a_usage_error():
    with pytest.raises(UsageError, match="No such file"):
        read_mapping(Path("m.yaml"))
    Path("m.yaml").write_bytes((BASE + "  Café:\n").encode("cp1252"))
    with pytest.raises(UsageError, match="line 7: the mapping is not UTF-8"):
        read_mapping(Path("m.yaml"))


def test_aliases_and_merges_share_settings():
    fields = parse(
        BASE + "  A: &money {type: decimal, min: 0}\n  B: *money\n  C: {min: 1, <<: *money}"
    ).fields
    assert fields["B"] == Field(type="decimal", min="0")
    assert fields["C"] == Field(type="decimal", min="1")


def test_it_parses_without_libyaml(monkeypatch):
    expected = parse(BASE)
    monkeypatch.delattr(yaml, "CBaseLoader", raising=False)
    assert parse(BASE) == expected
    assert refusal(BASE + "a: \0").line == NEXT_LINE


LIMITS = {
    "at most 1,000,000 bytes": "# padding\n" * 100_001,
    "levels deep": "a: " + "[" * 17 + "]" * 17,
    "nest": "a: " + "[" * 400_000,
    "aliases repeat": "a0: &a0 [x, x]\n"
    + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
    "aliases written out": f"nulls: [&a {'x' * 100_000}{', *a' * 50_000}]",
    "nothing above defines it": "a: &a [*a]",
    "over 3,000 entries": "".join(f"  f{n}:\n" for n in range(3_000)),
    "nulls has over 10,000 characters": f"nulls: [{', '.join(map(str, range(3_000)))}]",
    "csv.columns has over 2,000": f"csv: {{columns: [{', '.join(map(str, range(2_001)))}]}}",
    "over 30,000 names and values": f"where: id IN ({', '.join(map(str, range(30_000)))})",
}


@pytest.mark.parametrize("said", LIMITS)
def test_limits(said):
    assert said in str(refusal(BASE + LIMITS[said]))


@given(
    st.integers(0, len(BASE)), st.integers(0, 8), st.text(":-?[]{},&*!|>'\"%#\\\n\t <aé\0\ud800", max_size=6)
)
def test_any_slip_gives_a_mapping_or_a_message(start, removed, typed):
    try:
        check_mapping(parse_mapping(BASE[:start] + typed + BASE[start + removed :], "shops.yaml"))
    except UsageError as error:
        assert error.line and error.hint


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"id": ("Id",)}, "Did you mean ID?"),
        ({"id": "ID"}, "malformed"),
        ({"fields": {"ID": Field(type="double")}}, "malformed"),
        ({"fields": {"ID": {"type": "int"}}}, "malformed"),
    ],
)
def test_a_mapping_built_in_code_meets_the_same_rules(parts, said):
    with pytest.raises(UsageError, match=said):
        check_mapping(Mapping(**{"table": "t", "id": ("ID",), "fields": {"ID": Field()}} | parts))


def test_headers_match_without_regard_to_case_spaces_or_underscores():
    assert len({header_key(name) for name in ("Café Name", "CAFE\u0301_NAME", " café\xa0name")}) == 1
    assert header_key("a-b") != header_key("ab")


def test_no_flag_of_the_query_command_is_open_to_an_index():
    from etl.cli.query import query

    options = [
        name for parameter in query.params if isinstance(parameter, click.Option) for name in parameter.opts
    ]
    assert {name[2:] for name in options if name.startswith("--")} | {"help"} >= QUERY_FLAGS
