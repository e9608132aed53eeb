"""`utsuwa copy` with a real memcached on one side."""

import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import PATIENCE_SECS, eventually, following, memcached, run, utsuwa
from pymemcache import Client
from uhashring import HashRing


def connect(server):
    return Client(server.address, timeout=PATIENCE_SECS, default_noreply=False, no_delay=True)


def fill(server, items):
    client, pairs = connect(server), list(items.items())
    for start in range(0, len(pairs), 500):
        assert client.set_many(dict(pairs[start : start + 500])) == []


def use(server, own):
    """Sends random commands for keys that nobody else uses, and keeps `own` as it should be."""
    client, chance, keys = connect(server), random.Random(min(own)), list(own)
    for _ in range(600):
        key, number = chance.choice(keys), b"%d" % chance.randrange(1000, 9000)
        old = own[key]
        match chance.randrange(6):
            case 0:
                assert client.add(key, number) == (old is None)
                own[key] = old or number
            case 1:
                own[key] = old and b"%d" % (int(old) + 1)
                assert client.incr(key, 1) == (old and int(old) + 1)
            case 2:
                assert client.delete(key) == (old is not None)
                own[key] = None
            case 3:
                assert client.set(key, number)
                own[key] = number
            case _:
                some = chance.sample(keys, 5)
                assert client.get_many(some) == {key: own[key] for key in some if own[key]}


@pytest.mark.parametrize("flags", [[], ["--lend"]])
def test_clients_notice_nothing_of_a_migration_from_memcached(flags):
    shares = [{f"key:{user}:{n}": b"1000" for n in range(3000)} for user in range(8)]
    with memcached() as old, utsuwa(*flags) as new, ThreadPoolExecutor(len(shares)) as users:
        for share in shares:
            fill(old, share)
        with following("--quiet-for", "300ms", "--rate", 10_000, old, new) as tool:
            list(users.map(lambda share: use(new, share), shares))
            assert tool.wait(PATIENCE_SECS) == 0
        for share in shares:
            assert connect(new).get_many(share) == {key: share[key] for key in share if share[key]}


def test_a_second_ketama_host_keeps_the_hits():
    items = {f"key:{n}": b"%d" % n for n in range(6000)}
    with memcached() as old, utsuwa() as new:
        fill(old, items)
        ring = HashRing([str(old), str(new)], hash_fn="ketama")
        shares = {
            server.port: {key: items[key] for key in items if ring.get_node(key) == str(server)}
            for server in (old, new)
        }
        with following("--for", "1h", old, new) as tool:
            tool.send_signal(signal.SIGUSR1)
            assert tool.stdout
            assert any("has taken over" in line for line in tool.stdout)
            for server in old, new:
                assert connect(server).get_many(shares[server.port]) == shares[server.port]
        assert connect(new).stats()[b"curr_items"] == len(shares[new.port]) > len(items) / 3


def test_a_copy_stops_before_memcached_would_evict():
    with utsuwa("-m", 128) as old, memcached() as new:
        fill(old, {f"old:{n}": b"x" * 10_000 for n in range(8000)})
        fill(new, {f"own:{n}": b"x" * 10_000 for n in range(1000)})
        assert run("utsuwa", "copy", old, new, check=False) == ""
        assert "0 failed" in run("utsuwa", "copy", "--merge", old, new, check=False)
        stats = connect(new).stats()
        assert stats[b"evictions"] == 0
        assert stats[b"bytes"] > 40 << 20


def test_a_slow_copy_has_taken_the_whole_listing_before_it_begins():
    with memcached() as old, utsuwa() as new:
        fill(old, {f"{n:0200}": b"x" for n in range(60_000)})
        with subprocess.Popen(["utsuwa", "copy", "--rate", "100", str(old), str(new)]) as tool:
            try:
                eventually("an item arrives", lambda: connect(new).stats()[b"curr_items"] > 0)
                busy = b"lru_crawler_running"
                eventually("the crawler is free", lambda: not connect(old).stats()[busy])
                assert tool.poll() is None
            finally:
                tool.kill()


def test_a_copy_from_extstore_evicts_nothing_there(tmp_path):
    extstore = f"ext_path={tmp_path}/file:512m,ext_item_age=0,ext_recache_rate=0"
    with memcached("-m", 32, "-o", extstore) as old, utsuwa("-m", 256) as new:
        source = connect(old)
        for start in range(0, 3000, 100):
            fill(old, {f"key:{n}": b"x" * 30_000 for n in range(start, start + 100)})
            time.sleep(0.1)
        eventually("values are on disk", lambda: source.stats()[b"extstore_objects_used"] > 500)
        before = source.stats()
        assert f"{before[b'curr_items']} copied, 0 skipped" in run("utsuwa", "copy", old, new)
        assert source.stats()[b"evictions"] == before[b"evictions"]
