"""A large file is read in parts, and no row is lost or changed where one ends."""

import random

import pytest

import etl
from etl import tuning

HEADER = "id,name,city\n"


@pytest.fixture
def tiny_parts(monkeypatch):
    monkeypatch.setattr(tuning, "TEXT_PART_BYTES", 1)
    monkeypatch.setattr(tuning, "TEXT_BLOCK_BYTES", 1)


def quoted(row):
    return ",".join('"' + cell.replace('"', '""') + '"' for cell in row) + "\n"


@pytest.mark.usefixtures("tiny_parts")
@pytest.mark.parametrize("seed", range(10))
def test_quoted_lines_that_look_like_rows_stay_in_their_cells(read, seed):
    dice = random.Random(seed)
    bits = ["x", ",", '"', "\n", "\n7,a,b\n", '\n7,a,"b']
    rows = [(str(n), *("a" + "".join(dice.choices(bits, k=2)) + "z" for _ in "12")) for n in range(20)]
    lines = list(map(quoted, rows))
    if seed % 2:
        rows[4], lines[4] = ("4", '5" nails', "Lyon"), '4,5" nails,Lyon\n'
    found = read(HEADER + "".join(lines), quote='"')
    assert found.rows == rows
    assert found.lines == [2 + "".join(lines[:n]).count("\n") for n in range(20)]


@pytest.mark.usefixtures("tiny_parts")
def test_a_bare_quote_does_not_let_a_part_end_inside_a_cell(read):
    found = read(HEADER + '1,5" nails,Lyon\n2,Bo,"a\n3,Cy,b"\n', quote='"')
    assert found.rows == [("1", '5" nails', "Lyon"), ("2", "Bo", "a\n3,Cy,b")]
    with pytest.raises(etl.DataError, match="quote"):
        read(HEADER + '1,5" nails,Lyon\n2,Bo,"a\n3,Cy,b\n')


@pytest.mark.usefixtures("tiny_parts")
def test_a_part_does_not_start_with_a_byte_order_mark(read):
    assert read(HEADER + "1,Al,Lyon\n\ufeff2,Bo,Oslo\n").rows[1][0] == "\ufeff2"


def test_good_text_is_read_whole_wherever_a_buffer_ends(read, monkeypatch):
    rows = [(str(n), "Al", "Lyon, " * (300 + n % 7) + "Oslo") for n in range(2_000)]
    content = HEADER + "".join(f'{id},{name},"{city}"\n' for id, name, city in rows)
    for size in range(100_000, 100_500, 100):
        monkeypatch.setattr(tuning, "TEXT_PART_BYTES", size)
        assert read(content).rows == rows


@pytest.mark.parametrize("block", [1, 1_000])
@pytest.mark.parametrize("line", ['1,"Al\n",Lyon', '1,Al,"Lyon\n"', '"1\n" ,Al,Lyon', '1,"Al \n\n","Lyon"'])
def test_a_line_break_at_the_end_of_a_cell_is_padding(read, monkeypatch, line, block):
    monkeypatch.setattr(tuning, "TEXT_BLOCK_BYTES", block)
    assert read(f"{HEADER}{line}\n2,Bo,Oslo\n").rows == [("1", "Al", "Lyon"), ("2", "Bo", "Oslo")]
