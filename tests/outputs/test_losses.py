"""Entries, fields and keys that a load or a drop must not remove."""

import pytest

from tests.support import dump, on_both, write

BLOCKED = "{type: set, key: blocked, member: email, where: NOT active}"
EMAILS = [
    BLOCKED,
    "{type: set, key: all, member: email}",
    "{type: set, key: reachable, member: id, where: email IS NOT NULL}",
    '{type: string, key: "email:{id}", value: email}',
    '{type: hash, key: "user:{email}", fields: [id, active]}',
    "{type: list, key: all, member: email}",
]


@pytest.fixture
def load(cli):
    def load(output, *flags, more="", email="{}", emails=range(200), inactive=range(12), ids=range(200)):
        fields = f"id: {{}}, email: {email}, active: {{type: bool}}"
        write("u.yaml", f"table: users\nid: id\nfields: {{{fields}}}\noutputs: {{out: {output}}}\n{more}\n")
        rows = "".join(f"{n},{f'u{n}@example.com' * (n in emails)},{n not in inactive}\n" for n in ids)
        return cli("load", write("u.csv", "id,email,active\n" + rows), "--mapping", "u.yaml", *flags)

    return load


@pytest.mark.parametrize("output", EMAILS)
@pytest.mark.parametrize(
    "table",
    [{}, {"email": "{stored: false}"}, {"more": "rows: none"}, {"more": "recheck: 1h"}],
    ids=["stored", "private", "no rows", "recheck"],
)
def test_an_emptied_column_cant_empty_an_output(load, client, output, table):
    assert load(output, **table).exit_code == 0
    before = dump(client)
    result = load(output, emails=[], **table)
    size = 12 if output == BLOCKED else 200
    assert result.exit_code == 5 and f"would delete {size} of {size} " in result.output
    assert dump(client) == before
    assert load(output, emails=range(2, 200), **table).exit_code == 0
    assert load(output, "--allow-deletes", emails=[], **table).exit_code == 0
    assert all(key.startswith("users:") for key in dump(client))


@pytest.mark.parametrize("email", ["{}", "{stored: false}"])
def test_entries_may_go_when_their_rows_go_or_stop_meeting_the_condition(load, client, email):
    assert load(BLOCKED, email=email, inactive=range(40)).exit_code == 0
    assert load(BLOCKED, email=email, inactive=range(15)).exit_code == 0
    assert client.scard("blocked") == 15
    assert load(BLOCKED, email=email, inactive=range(15), ids=range(15, 200)).exit_code == 0
    assert not client.exists("blocked")


def test_a_merge_is_measured_against_the_whole_table(load, client):
    output = EMAILS[1]
    assert load(output).exit_code == 0
    assert load(output, "--merge", ids=[0], emails=[]).exit_code == 0
    result = load(output, "--merge", ids=range(1, 100), emails=[])
    assert result.exit_code == 5 and "99 of 200 entries (49.5%) from the output out of users" in result.output
    assert client.scard("all") == 199


def test_stray_members_are_no_deletes(load, client):
    assert load(EMAILS[1], emails=range(3)).exit_code == 0
    client.sadd("all", *range(50))
    assert load(EMAILS[1], emails=range(3)).exit_code == 0
    assert client.scard("all") == 3


@on_both
@pytest.mark.parametrize("more", ["rows: none", 'key: "row:{id}"'])
def test_rows_that_become_an_output_keep_other_programs_fields(load, client, server, more):
    assert load(BLOCKED, ids=[1, 2]).exit_code == 0
    (key,) = client.scan_iter("*users:1")
    output = '{type: hash, key: "users:{id}", fields: [email]}'
    client.hset(key, "visits", 7)
    result = load(output, "--remap", ids=[1, 2], more=more)
    if key == "users:1":
        assert result.exit_code == 5 and "another program has fields that would be lost" in result.output
        assert client.hget(key, "visits") == "7"
        assert load(output, "--remap", "--adopt", ids=[1, 2], more=more).exit_code == 0
    else:
        assert result.exit_code == 0 and client.hgetall(key) == {"visits": "7"}
    assert client.hgetall("users:1") == {"email": "u1@example.com"}


def test_rows_become_an_output_with_no_flag_but_remap(load, client):
    assert load(BLOCKED, ids=[1]).exit_code == 0
    output = '{type: hash, key: "users:{id}", fields: [email]}'
    assert load(output, "--remap", ids=[1], more="rows: none").exit_code == 0
    assert dump(client) == {"users:1": {"email": "u1@example.com"}}


@on_both
def test_an_index_key_of_another_type_is_another_programs(load, cli, client):
    assert load(BLOCKED, more="indexes: {active: {type: set, field: active}}").exit_code == 0
    key = next(client.scan_iter("*users-active:1", count=1000))
    client.set(key, "theirs")
    result = load(BLOCKED, "--remap")
    assert result.exit_code == 5 and "of another type" in result.output
    assert cli("drop", "users", "--yes").exit_code == 0
    assert dump(client, own_keys=True) == {key: "theirs"}


def test_a_new_output_cant_have_an_old_ones_key_of_another_type(load, client):
    assert load(EMAILS[1]).exit_code == 0
    client.set("all", "theirs")
    before = dump(client)
    result = load("{type: list, key: all, member: email}", "--remap")
    assert result.exit_code == 5 and "of another type" in result.output
    assert dump(client) == before
