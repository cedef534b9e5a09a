"""The guards, repairs and refusals of outputs."""

import random

import pytest

import etl
from tests.outputs.model import OUTPUTS, contents, expected, random_rows, write_mapping, write_rows
from tests.support import dump, on_both, write
from tests.support.servers import RedisServer

ROWS = random_rows(random.Random(5), [f"s{n}" for n in range(12)])
RATES = "pair,base,quote,rate\na,EUR,USD,1.10\nb,EUR,GBP,0.85\nc,USD,JPY,150\n"
FIELDS = "pair: {}, base: {}, quote: {}, rate: {type: decimal}"
HASH = '{type: hash, key: "fx:{base}", field: quote, value: rate}'
STRING = '{type: string, key: "rate:{pair}", value: rate}'


@pytest.fixture
def load(cli):
    def load(*flags, rows=RATES, output=HASH, more="", fields=FIELDS, command="load"):
        write("fx.yaml", f"table: rates\nid: pair\nfields: {{{fields}}}\noutputs:\n  out: {output}\n{more}\n")
        return cli(command, write("fx.csv", rows), "--mapping", "fx.yaml", *flags)

    return load


def ok(result):
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ('{type: string, key: "{pair}", value: rate}', "must start with fixed text"),
        ('{type: string, key: "a:{pair", value: rate}', "has a lone {"),
        ('{type: string, key: "a:{par}", value: rate}', "Did you mean pair?"),
        ('{type: string, key: "rates:{id}", value: rate}', "the same keys as the rows"),
        ('{type: string, key: "etl:{id}", value: rate}', "where etl keeps its records"),
        ("{type: set, key: a, member: pair, score: rate}", "doesn't apply to a set"),
        ("{type: zset, key: a, member: pair}", "Give it member and score"),
        ("{type: zset, key: a, member: pair, score: base}", "of the type text"),
        ("{type: set, key: a, member: pair, where: rate}", "is not a condition"),
    ],
)
def test_a_faulty_output(load, client, output, message):
    result = load(output=output)
    assert result.exit_code == 2 and message in result.output
    assert not dump(client)


def test_rows_that_disagree_are_bad(load, cli, client):
    result = load(rows=RATES + "d,EUR,USD,1.2\n")
    assert result.exit_code == 3 and result.output.count('gives "USD" in "fx:EUR" another value') == 2
    ok(load(rows=RATES + "d,EUR,USD,1.10\n"))
    before = dump(client)
    assert cli("put", "rates", "pair=d", "rate=2", "--force").exit_code == 3
    assert load("--merge", rows="pair,rate\nd,2\n").exit_code == 3
    assert dump(client) == before
    ok(cli("delete", "rates", "a", "--force"))
    assert client.hget("fx:EUR", "USD") == "1.10"
    ok(cli("put", "rates", "pair=d", "rate=2", "--force"))
    assert client.hget("fx:EUR", "USD") == "2"
    ok(cli("delete", "rates", "d", "--force"))
    assert client.hkeys("fx:EUR") == ["GBP"]


def test_an_unchanged_source_writes_no_key(store, client):
    store.load(write_rows(ROWS.values()), mapping=write_mapping())
    with client.pipeline() as watching:
        watching.watch(*dump(client), *client.keys("etl:item:keys:*"))
        assert store.load("item.csv", mapping="item.yaml").unchanged == len(ROWS)
        watching.multi()
        assert watching.ping().execute() == [True]


@on_both
def test_another_programs_keys(load, cli, client):
    client.hset("fx:EUR", mapping={"USD": "1.10", "GBP": "0.85"})
    client.expire("fx:EUR", 500)
    client.hset("fx:CHF", "USD", "1")
    assert "that etl didn't write" in load().output
    ok(load("--adopt"))
    assert client.ttl("fx:EUR") == -1
    assert cli("put", "rates", "pair=d", "base=CHF", "quote=USD", "rate=2", "--force").exit_code == 5
    client.set("fx:USD", "text")
    assert "of another type" in load().output
    client.delete("fx:USD")
    assert "fx:USD" in load(command="verify").output
    ok(cli("drop", "rates", "--yes"))
    assert contents(client) == {"fx:CHF": {"USD": "1"}}


@on_both
def test_remap_and_ttl(load, client):
    ok(load(more="ttl: 1h"))
    assert 3500 < client.ttl("fx:EUR") <= 3600
    moved = '{type: zset, key: "fx:{base}", member: quote, score: rate}'
    assert "changes output out" in load(output=moved).output
    ok(load("--remap", output=moved, more="ttl: 2h"))
    assert client.zscore("fx:USD", "JPY") == 150 and client.ttl("fx:USD") > 3600
    ok(load(output=moved))
    assert client.ttl("fx:USD") == -1
    ok(load("--remap", output=STRING, more="rows: none"))
    assert contents(client) == {"rate:a": "1.10", "rate:b": "0.85", "rate:c": "150"}
    assert len([*client.scan_iter("*etl:rates:keys:*")]) == 1


def test_without_rows(load, cli, client):
    def rowless(*flags, **options):
        return load(*flags, output=STRING, more="rows: none", **options)

    ok(rowless())
    for command in (["query", "rates"], ["get", "rates", "a"], ["put", "rates", "pair=a", "--force"]):
        result = cli(*command)
        assert result.exit_code == 2 and "stores no rows" in result.output
    assert rowless("--merge").exit_code == 2
    assert "would delete 3 of 3 rows" in rowless(rows="pair,base,quote,rate\nx,,,1\ny,,,1\nz,,,1\n").output
    assert "nothing is removed" in rowless("--max-errors", 1, rows=RATES.replace("150", "abc")).output
    assert client.get("rate:c") == "150"


def test_private_values(load, cli, client):
    fields = FIELDS.replace("decimal", "decimal, stored: false")
    ok(load(output=STRING, fields=fields))
    ok(cli("put", "rates", "pair=a", "rate=7", "--force"))
    ok(cli("put", "rates", "pair=b", "base=CHF", "--force"))
    ok(load("--merge", output=STRING, fields=fields, rows="pair,rate\nc,8\n"))
    assert client.mget("rate:a", "rate:b", "rate:c") == ["7", "0.85", "8"]
    ok(cli("put", "rates", "pair=c", "rate=", "--force"))
    ok(cli("delete", "rates", "a", "--force"))
    assert client.keys("rate:*") == ["rate:b"]
    ok(load("--remap", output="{type: set, key: all, member: rate}", fields=fields))
    result = cli("delete", "rates", "a", "--force")
    assert result.exit_code == 2 and "needs rate, which isn't stored" in result.output
    assert client.smembers("all") == {"1.1", "0.85", "150"}


def test_a_write_rebuilds_an_evicted_key(load, cli, client):
    ok(load())
    client.delete("fx:EUR")
    ok(cli("put", "rates", "pair=d", "base=EUR", "quote=CHF", "rate=1", "--force"))
    assert client.hlen("fx:EUR") == 3
    client.delete("fx:EUR")
    ok(load("--merge", rows="pair,base,quote,rate\ne,EUR,SEK,11\n"))
    assert client.hlen("fx:EUR") == 4


@on_both
@pytest.mark.parametrize("ending", ["load", "drop"])
def test_lost_records_are_healed(store, client, ending):
    store.load(write_rows(ROWS.values()), mapping=write_mapping())
    for key in client.scan_iter("*etl:item:keys:*"):
        client.delete(key)
    client.set("doc:theirs", "x")
    with pytest.raises(etl.GuardError, match="record of an output's keys"):
        store.put("item", ROWS["s1"] | {"tag": "new"}, force=True)
    rows = dict([*ROWS.items()][4:] if ending == "load" else [])
    if rows:
        store.load(write_rows(rows.values()), mapping="item.yaml")
        assert store.verify("item.csv", mapping="item.yaml").equal
    else:
        store.drop("item")
    assert contents(client) == expected(rows) | {"doc:theirs": "x"}


def test_memory_and_permissions_are_checked_first():
    mapping = write(
        "t.yaml",
        "{table: t, id: a, rows: none, fields: {a: {}, b: {}}, "
        "outputs: {o: {type: string, key: 'k:{a}', value: b}}}",
    )
    file = write("t.csv", "a,b\n" + "".join(f"{n},{'x' * 2000}\n" for n in range(3000)))
    with RedisServer(maxmemory="5mb") as server:
        with etl.connect(server.url) as store, pytest.raises(etl.GuardError, match="memory"):
            store.load(file, mapping=mapping)
        server.client.config_set("maxmemory", 0)
        server.client.execute_command("ACL", "SETUSER", "u", "on", ">p", "~*", "+@all", "-mset")
        with (
            etl.connect(server.url.replace("//", "//u:p@")) as store,
            pytest.raises(etl.EtlError, match="mset"),
        ):
            store.load(file, mapping=mapping)
        assert not dump(server.client)


def test_a_rejected_row_keeps_its_private_entry(load, client):
    private = {"fields": FIELDS.replace("quote: {}", "quote: {stored: false}")}
    private["output"] = "{type: set, key: quotes, member: quote}"
    ok(load(**private))
    assert (
        load("--max-errors", 1, rows=RATES.replace("150", "abc") + "d,EUR,CHF,1\n", **private).exit_code == 4
    )
    assert client.smembers("quotes") == {"USD", "GBP", "JPY", "CHF"}
    ok(load("--merge", rows="pair,rate\na,2\n", **private))
    assert load("--merge", rows="pair,quote\na,SEK\n", **private).exit_code == 2
    assert client.scard("quotes") == 4


def test_rows_become_an_output_under_the_same_keys(load, client):
    ok(load())
    ok(load("--remap", output='{type: hash, key: "rates:{id}", fields: [rate]}', more="rows: none"))
    assert contents(client) == {
        f"rates:{id}": {"rate": it} for id, it in zip("abc", ["1.10", "0.85", "150"], strict=True)
    }


def test_max_changes_without_rows(load):
    ok(load(output=STRING, more="rows: none"))
    result = load(output=STRING, more="rows: none\nmax_changes: 1", rows=RATES.replace("5", "6"))
    assert result.exit_code == 5 and "max_changes" in result.output


def test_two_tables_cant_share_a_key(load, cli):
    ok(load())
    write("other.yaml", f"table: other\nid: pair\nfields: {{{FIELDS}}}\noutputs: {{out: {HASH}}}\n")
    result = cli("load", "fx.csv", "--mapping", "other.yaml", "--adopt")
    assert result.exit_code == 5 and "that table rates owns" in result.output


def test_a_table_without_rows_cant_be_refreshed(cli, client):
    write("configs/a.yaml", "{table: a, source: a.csv, id: id, fields: {id: {}, name: {}}}")
    write(
        "configs/b.yaml",
        "{table: b, source: b.csv, id: id, rows: none, fields: {id: {}, name: {lookup: a.name, by: id}},"
        " outputs: {o: {type: string, key: 'name:{id}', value: name}}}",
    )
    ok(cli("load", write("a.csv", "id,name\n1,Ann\n"), write("b.csv", "id\n1\n")))
    ok(cli("load", "a.csv"))
    assert cli("load", write("a.csv", "id,name\n1,Bo\n")).exit_code == 2
    assert cli("put", "a", "id=1", "name=Bo", "--force").exit_code == 2
    ok(cli("load", "a.csv", "b.csv"))
    assert client.get("name:1") == "Bo"


@on_both
def test_a_large_table_of_json_rows_in_a_namespace(server, client):
    dice = random.Random(9)
    few = {name: OUTPUTS[name] for name in ("blocked", "best", "top", "sizes")}
    with etl.connect(server.url, namespace="ns") as store:
        for start in (0, 500):
            rows = random_rows(dice, [f"s{n}" for n in range(start, start + 15_000)])
            store.load(write_rows(rows.values()), mapping=write_mapping(few, rows="json"))
            wanted = expected(rows)
            assert client.lrange("ns:top:a", 0, -1) == wanted["top:a"]
            assert dict(client.zrange("ns:best:bb", 0, -1, withscores=True)) == wanted["best:bb"]
            assert client.hgetall("ns:sizes:eu") == wanted["sizes:eu"]
            assert client.smembers("ns:blocked") == wanted["blocked"]


def test_a_load_repairs_rows_that_an_outputs_where_cant_read(store, client):
    store.load(write_rows(ROWS.values()), mapping=write_mapping())
    for sku in ROWS:
        client.hset(f"item:{sku}", mapping={"active": "perhaps", "sales": "many", "price": b"\xff"})
    rows = random_rows(random.Random(6), ROWS)
    outputs = OUTPUTS | {"names": OUTPUTS["names"] | {"where": "active AND coalesce(sales, 0) > -9"}}
    store.load(write_rows(rows.values()), mapping=write_mapping(outputs))
    assert contents(client) == expected(rows)


@pytest.mark.parametrize(
    ("where", "pairs"),
    [
        ("base = 'EUR' AND rate > 1", "a"),
        ("base = 'USD' OR rate < 1", "bc"),
        ("rate BETWEEN 1 AND 200", "ac"),
    ],
)
def test_a_where_may_join_conditions(load, client, where, pairs):
    ok(load(output=f'{{type: set, key: some, member: pair, where: "{where}"}}', more=f'where: "{where}"'))
    assert client.smembers("some") == set(pairs) and len(client.keys("rates:*")) == len(pairs)


PRIVATE_RATE = FIELDS.replace("decimal", "decimal, stored: false")


def test_a_merge_that_clears_a_private_field_is_a_change(load, client):
    private = {"fields": PRIVATE_RATE, "output": "{type: list, key: cheapest, member: pair, order: rate}"}
    ok(load(**private))
    result = load("--merge", rows="pair,base,rate\nb,EUR,\n", **private)
    assert result.exit_code == 2 and "needs rate, which isn't stored" in result.output
    ok(load("--merge", rows="pair,base\nb,CHF\n", **private))
    assert client.lrange("cheapest", 0, -1) == ["b", "a", "c"]


def test_a_private_null_is_told_from_a_rejected_rows_unknown_value(load, client):
    private = {
        "fields": PRIVATE_RATE + ", loud: {expr: upper(base), stored: false}",
        "output": '{type: string, key: "rate:{pair}", fields: [rate, loud]}',
    }
    ok(load(**private))
    assert load("--max-errors", 1, rows=RATES.replace("150", "abc"), **private).exit_code == 4
    assert client.get("rate:c") == '{"rate":150,"loud":"USD"}'
    rows = RATES.replace("150", "abc").replace("a,EUR,USD,1.10", "a,,USD,")
    assert load("--max-errors", 1, rows=rows, **private).exit_code == 4
    assert client.get("rate:a") == '{"rate":null,"loud":null}'


@pytest.mark.parametrize("more", ["", "rows: none"])
@pytest.mark.parametrize("rates", [("1", "2", "3"), ("", "", "")])
def test_max_changes_sees_private_fields(load, client, rates, more):
    def private(*flags, rows):
        limits = f"max_changes: 1\nmax_deletes: 100%\n{more}"
        output = "{type: hash, key: all, field: pair, value: rate}"
        return load(*flags, rows=rows, fields=PRIVATE_RATE, output=output, more=limits)

    ok(private(rows=RATES))
    rows = "pair,base,quote,rate\na,EUR,USD,{}\nb,EUR,GBP,{}\nc,USD,JPY,{}\n"
    result = private(rows=rows.format(*rates))
    assert result.exit_code == 5 and "would change 3 of 3 rows" in result.output
    assert client.hlen("all") == 3
    ok(private(rows=rows.format("1.10", "0.85", "151")))


@on_both
@pytest.mark.parametrize("ending", ["drop", "remap"])
def test_a_key_that_another_program_has_given_another_type_stays(store, client, ending):
    mapping = {"table": "rates", "id": "pair", "fields": {"pair": {}}}
    outputs = {"out": {"type": "string", "key": "rate:{pair}", "value": "pair"}}
    rows = [{"pair": "a"}, {"pair": "b"}]
    store.load(rows, mapping=mapping | {"outputs": outputs})
    client.delete("rate:a")
    client.sadd("rate:a", "theirs")
    if ending == "drop":
        store.drop("rates")
    else:
        store.load(rows, mapping=mapping, remap=True)
    assert client.smembers("rate:a") == {"theirs"} and not client.exists("rate:b")


def test_without_rows_a_leftover_counts_once_for_the_guard(load, client):
    rowless = {"output": STRING, "more": "rows: none\nmax_deletes: 1"}
    ok(load(**rowless))
    client.delete(*client.keys("etl:rates:keys:*"))
    assert "rate:c" in ok(load(rows=RATES.replace("c,USD,JPY,150\n", ""), **rowless))


def test_a_table_without_rows_holds_back_writes_to_the_table_that_it_nests(cli, client):
    lines = "{table: a, source: a.csv, id: id, fields: {id: {}, of: {}, size: {}}}"
    write("configs/a.yaml", lines)
    write(
        "configs/b.yaml",
        "{table: b, source: b.csv, id: id, rows: none, fields: {id: {}, all: {nest: a, by: of}},"
        " outputs: {o: {type: string, key: 'all:{id}', value: all}}}",
    )
    ok(cli("load", write("a.csv", "id,of,size\n1,x,5\n"), write("b.csv", "id\nx\n")))
    write("configs/a.yaml", lines.replace("size: {}", "size: {type: int}"))
    before = dump(client)
    for command in (
        ["put", "a", "id=2", "of=x", "--force"],
        ["delete", "a", "1", "--force"],
        ["sql", "UPDATE a SET size = '6'", "--force"],
        ["load", "a.csv", "--remap"],
    ):
        result = cli(*command)
        assert result.exit_code == 2 and "table b reads a, and has no rows to refresh" in result.output
    assert dump(client) == before
    ok(cli("load", "a.csv", "b.csv", "--remap"))
    assert client.get("all:x") == '[{"id":"1","of":"x","size":5}]'


def rates_mapping(**fields):
    return {
        "table": "rates",
        "id": "pair",
        "fields": {"pair": {}, "base": {}, "note": {}, **fields},
        "outputs": {"out": {"type": "string", "key": "rate:{pair}", "value": "value"}},
    }


def test_a_computed_private_field_that_becomes_null_loses_its_entry(store, client):
    mapping = rates_mapping(
        quote={"stored": False}, value={"expr": "upper(base) || coalesce(note, '')", "stored": False}
    )
    store.load([{"pair": it, "base": "eur", "note": None, "quote": "x"} for it in "abc"], mapping=mapping)
    store.put("rates", {"pair": "a", "base": None}, force=True)
    store.sql("UPDATE rates SET base = NULL WHERE pair = 'b'", force=True)
    assert client.mget("rate:a", "rate:b", "rate:c") == [None, None, "EUR"]


def test_a_private_lookup_that_becomes_null_loses_its_entry(store, client):
    names = {"table": "names", "id": "code", "fields": {"code": {}, "name": {}}}
    store.load([{"code": it, "name": it.upper()} for it in "abcd"], mapping=names)
    mapping = rates_mapping(value={"lookup": "names.name", "by": "base", "stored": False})
    store.load([{"pair": it, "base": it, "note": "n"} for it in "abcd"], mapping=mapping)
    store.put("names", {"code": "a", "name": None}, force=True)
    store.delete("names", "b", force=True)
    store.put("rates", {"pair": "c", "base": "unknown"}, force=True)
    assert client.keys("rate:*") == ["rate:d"]


@pytest.mark.parametrize("way", ["put", "merge"])
def test_a_write_to_only_some_inputs_of_a_private_field_is_refused(store, client, way):
    private = {"stored": False}
    mapping = rates_mapping(quote=private, bank=private, value={"expr": "base || quote || bank"} | private)
    store.load([{"pair": "a", "base": "1", "note": "n", "quote": "2", "bank": "3"}], mapping=mapping)

    def change(**values):
        if way == "put":
            store.put("rates", {"pair": "a", **values}, force=True)
        else:
            store.load([{"pair": "a", **values}], mapping=mapping, merge=True)

    for name in ("base", "quote"):
        with pytest.raises(etl.UsageError, match="isn't stored"):
            change(**{name: "9"})
    change(note="other")
    assert client.get("rate:a") == "123"
    change(quote="8", bank="9")
    assert client.get("rate:a") == "189"


def test_an_unknown_field_of_an_output_is_named_where_rows_expire(store):
    mapping = {"table": "t", "id": "id", "expires": "until", "fields": {"id": {}, "until": {"type": "date"}}}
    mapping["outputs"] = {"o": {"type": "set", "key": "o:{id}", "member": "nope"}}
    with pytest.raises(etl.UsageError, match="'nope', which is no field"):
        store.load([{"id": "a", "until": "2999-01-01"}], mapping=mapping)
