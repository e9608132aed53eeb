"""Three servers as one cache: behind twemproxy, and through a client's own ketama hashing."""

import json
from contextlib import suppress

import pytest
from processes import HERE, PATIENCE_SECS, daemon, eventually, reserved_port, run, utsuwa
from pymemcache import Client, MemcacheError

ITEMS = {f"key:{n}": f"value of key:{n}".encode() for n in range(900)}


@pytest.fixture
def servers():
    with utsuwa() as a, utsuwa() as b, utsuwa() as c:
        yield [a, b, c]


@pytest.fixture
def proxy(servers, tmp_path):
    """twemproxy with the shipped configuration, in which only the ports are changed."""
    config = (HERE / "../../deploy/nutcracker.yml").read_text()
    with reserved_port() as port, reserved_port() as stats_port:
        ports = [port, *(server.port for server in servers)]
        for shipped, free in zip([22121, 11212, 11213, 11214], ports, strict=True):
            assert config.count(f":{shipped}") == 1
            config = config.replace(f":{shipped}", f":{free}")
        path = tmp_path / "nutcracker.yml"
        path.write_text(config)
        flags = ["-c", path, "-o", tmp_path / "log", "-a", "127.0.0.1", "-s", stats_port]
        with daemon(port, "nutcracker", *flags) as proxy:
            yield Client(proxy.address, timeout=PATIENCE_SECS, default_noreply=False)


def fair_shares(servers):
    """What each server holds, having checked that each key is on one and none is left out."""
    shares = [Client(server.address).get_many(ITEMS) for server in servers]
    assert sorted(key for share in shares for key in share) == sorted(ITEMS)
    assert all(len(share) > len(ITEMS) / 6 for share in shares)
    return shares


def test_twemproxy_spreads_keys_and_gathers_multigets(proxy, servers):
    assert proxy.set_many(ITEMS) == []
    fair_shares(servers)
    assert proxy.get_many([*ITEMS, "missing"]) == ITEMS


def test_twemproxy_passes_on_conditions_and_counters(proxy):
    assert proxy.add("n", 1)
    assert proxy.incr("n", 41) == 42
    _, cas = proxy.gets("n")
    assert [proxy.cas("n", "x", cas) for _ in range(2)] == [True, False]
    assert proxy.touch("n", 1000)
    assert proxy.delete("n")


def test_twemproxy_keeps_serving_the_others_keys_when_a_server_dies(proxy, servers):
    assert proxy.set_many(ITEMS) == []
    lost, *kept = fair_shares(servers)
    survivors = kept[0] | kept[1]
    servers[0].kill()
    assert proxy.get_many(survivors) == survivors

    def lost_keys_are_plain_misses():
        with suppress(MemcacheError):
            return proxy.get_many(ITEMS) == survivors
        return False

    eventually("the dead server is ejected", lost_keys_are_plain_misses)
    assert proxy.set_many(lost) == []
    assert proxy.get_many(ITEMS) == ITEMS


def test_ketama_spreads_keys_and_keeps_the_others_when_a_server_dies(servers):
    def through_ketama(action):
        found = run("php", "php/ketama.php", action, len(ITEMS), *(s.port for s in servers))
        return {key: value.encode() for key, value in json.loads(found).items()}

    assert through_ketama("write") == ITEMS
    _, *kept = fair_shares(servers)
    servers[0].kill()
    assert through_ketama("read") == kept[0] | kept[1]
