"""Clients in PHP, Ruby, Java and JavaScript. Each program makes its own assertions."""

import pytest
from processes import run, utsuwa


@pytest.fixture
def guarded_server(tmp_path):
    (tmp_path / "users").write_text("alice:secret\n")
    with utsuwa("-S", "-Y", tmp_path / "users") as server:
        yield server


@pytest.mark.parametrize("protocol", ["text", "binary"])
def test_php_memcached(server, protocol):
    assert run("php", "php/commands.php", server.port, protocol) == "done\n"


@pytest.mark.parametrize("protocol", ["text", "binary"])
def test_php_sessions_outlive_their_process(server, protocol):
    visits = [run("php", "php/session.php", server, protocol) for _ in range(4)]
    assert visits == ["1", "2", "3", "1"]


def test_dalli(server):
    assert run("ruby", "dalli.rb", server) == "done\n"


def test_dalli_with_sasl(guarded_server):
    assert run("ruby", "dalli.rb", guarded_server, "alice", "secret") == "done\n"


@pytest.mark.parametrize("protocol", ["text", "binary"])
def test_spymemcached(server, protocol):
    jar = "/usr/share/java/spymemcached.jar"
    assert run("java", "-cp", jar, "Spymemcached.java", server, protocol) == "done\n"


def test_memjs(server):
    assert run("node", "memjs.js", server) == "done\n"


def test_memjs_with_sasl(guarded_server):
    assert run("node", "memjs.js", f"alice:secret@{guarded_server}") == "done\n"
