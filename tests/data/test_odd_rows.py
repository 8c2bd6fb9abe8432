"""A few odd rows are left out and counted; many are a refusal."""

from pathlib import Path

import pytest

from espalier.data.formats.results import read_results
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.io.findings import UnusableRows, collecting
from espalier.loading.indexing import indexed
from espalier.records import Records


def read_rows(bad, total):
    odd = UnusableRows("rows of a.csv")
    for number in range(bad):
        with odd.skipping():
            raise UserError(f"Row {number} is blank.")
    odd.settle(total)


def test_one_row_in_a_hundred_is_tolerated(capsys):
    read_rows(3, 300)
    assert capsys.readouterr().out == "Left out 3 of 300 rows of a.csv. The first: Row 0 is blank.\n"
    with pytest.raises(UserError, match=r"4 of 300 rows of a\.csv.*Row 0 is blank"):
        read_rows(4, 300)


@pytest.mark.parametrize(("total", "stops"), [(300, False), (10, True)])
def test_check_is_told_of_every_row(total, stops):
    with collecting() as found:
        read_rows(3, total)
    assert [text[-15:] for text in found.refusals + found.problems] == [f"Row {n} is blank." for n in range(3)]
    assert bool(found.refusals) == stops


def test_a_refusal_is_not_hidden_behind_what_follows_from_it():
    def read():
        read_rows(10, 10)
        raise UserError("There are no rows.")

    with pytest.raises(UserError, match=r"Row 0 is blank\.$"), collecting():
        read()


def test_cached_records_repeat_their_notes_once(capsys):
    def read():
        read_rows(1, 100)
        return Records.pack(Path(), []), None

    for reader in (read, pytest.fail):
        indexed(Cache("cache"), Path(), "key", reader)
        assert capsys.readouterr().out.count("Left out 1 of 100") == 1


def test_results_that_were_clipped_outside_the_image_are_counted(capsys):
    Path("dog.txt").write_text("000001 0.5 1 2 30 40\n" * 500 + "000123 0.009 188.1 1.0 219.8 -5.4\n")
    assert len(read_results(Path("dog.txt"), ["dog"], {}).images) == 500
    said = capsys.readouterr().out
    assert "Left out 1 of 501 lines" in said
    assert "line 501: the box 188.1 1.0 219.8 -5.4 ends before it starts" in said
