"""The command-line tools of memcached and libmemcached."""

import re
import socket

import pytest
from processes import PATIENCE_SECS, run, utsuwa
from pymemcache import Client

ITEMS = {f"key:{n}": b"x" * (10 if n % 2 else 3000) for n in range(200)}


@pytest.fixture
def filled(server, client):
    assert client.set_many(ITEMS, expire=10_000, noreply=False) == []
    return server


def test_memcached_tool_shows_the_size_classes(filled):
    rows = [line.split() for line in run("memcached-tool", filled, "display").splitlines()[1:]]
    assert [row[4] for row in rows if row[4] != "0"] == ["100", "100"]


@pytest.mark.parametrize(
    ("mode", "row"),
    [("stats", r"curr_items +200"), ("settings", r"num_threads +4"), ("sizes", r"3\d\d\d +100")],
)
def test_memcached_tool_shows_statistics(filled, mode, row):
    assert re.search(rf"\b{row}$", run("memcached-tool", filled, mode), re.MULTILINE)


def test_memcached_tool_copies_a_cache_to_another_server(filled):
    dump = run("memcached-tool", filled, "dump").replace("\n", "\r\n")
    with utsuwa() as copy, socket.create_connection(copy.address, PATIENCE_SECS) as connection:
        connection.sendall(f"{dump}quit\r\n".encode())
        assert connection.makefile("rb").read() == b"STORED\r\n" * len(ITEMS)
        assert Client(copy.address).get_many(ITEMS) == ITEMS


@pytest.mark.parametrize("flags", [[], ["--binary"]])
def test_memcstat_reads_the_statistics(filled, flags):
    shown = run("memcstat", f"--servers={filled}", *flags)
    assert "\tcurr_items: 200\n" in shown
    assert "\tversion: 1.6.45\n" in shown


def test_memcdump_lists_every_key(filled):
    assert sorted(run("memcdump", f"--servers={filled}").split()) == sorted(ITEMS)


def test_memccapable_passes_all_that_memcached_passes(server):
    shown = run("memccapable", "-h", "127.0.0.1", "-p", server.port, "-t", 30, check=False)
    # Failures go to standard error, so a name is followed by its verdict only if it passed.
    names = re.findall(r"((?:ascii|binary) [a-z ]*?)  +(\[pass\])?", shown)
    assert len(names) > 50
    # Both expect an error from `delete KEY TIME`, which memcached 1.6.45 accepts too.
    assert {name for name, passed in names if not passed} == {
        "ascii delete",
        "ascii delete noreply",
    }
