"""pymemcache, which sends `noreply` unless told not to."""

import os
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import PATIENCE_SECS, run, utsuwa
from pymemcache import Client, MemcacheClientError, MemcacheServerError, PooledClient, serde


def test_storage_commands_keep_their_conditions(client):
    client.set("k", "b")
    client.add("k", "ignored")
    client.append("k", "c")
    client.prepend("k", "a")
    assert client.get("k") == b"abc"
    assert not client.replace("missing", "x", noreply=False)
    assert client.delete("k", noreply=False)
    assert client.get("k") is None


def test_batches_come_back_whole(client):
    items = {f"key:{n}": os.urandom(n) for n in range(2000)}
    assert client.set_many(items) == []
    assert client.get_many([*items, "missing"]) == items
    client.delete_many(items)
    assert client.get_many(items) == {}


def test_counters_report_a_miss_and_a_non_number(client):
    assert client.incr("n", 1) is None
    client.set("n", 10)
    assert (client.incr("n", 5), client.decr("n", 100)) == (15, 0)
    client.set("n", "word")
    with pytest.raises(MemcacheClientError, match="non-numeric"):
        client.incr("n", 1)


def test_lifetimes_may_be_negative_or_dates(client):
    now = int(time.time())
    for key, expire in {"negative": -1, "past": now - 100, "future": now + 1000}.items():
        client.set(key, "x", expire=expire)
    assert client.get_many(["negative", "past", "future"]) == {"future": b"x"}
    assert client.touch("future", -1, noreply=False)
    assert client.get("future") is None


def test_a_too_large_value_is_refused_by_name(client):
    with pytest.raises(MemcacheServerError, match="object too large for cache"):
        client.set("k", bytes(2 << 20), noreply=False)


def test_threads_that_share_a_pickled_list_by_cas_lose_nothing(server):
    pool = PooledClient(server.address, serde=serde.pickle_serde, timeout=PATIENCE_SECS)
    pool.set("list", [], noreply=False)

    def push(number):
        while True:
            numbers, cas = pool.gets("list")
            if pool.cas("list", [*numbers, number], cas):
                return

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(push, range(200)))
    assert sorted(pool.get("list")) == list(range(200))


def test_admin_commands_are_understood(client, server):
    assert client.version() == b"1.6.45"
    assert client.stats()[b"pid"] == server.process.pid
    assert isinstance(client.stats()[b"rusage_user"], float)
    assert client.cache_memlimit(128)
    settings = client.stats("settings")
    assert (settings[b"maxbytes"], settings[b"num_threads"]) == (128 << 20, 4)
    client.set("k", "x")
    client.flush_all()
    assert client.get("k") is None


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_tls_carries_large_values_for_a_client_with_a_certificate(tmp_path, version):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -noenc -subj /CN=cache -addext basicConstraints=CA:FALSE"
    names = "subjectAltName=IP:127.0.0.1"
    run("openssl", *request.split(), "-addext", names, "-keyout", key, "-out", cert)
    context = ssl.create_default_context(cafile=cert)
    context.maximum_version = version
    options = f"ssl_chain_cert={cert},ssl_key={key},ssl_ca_cert={cert},ssl_verify_mode=2"

    with utsuwa("-Z", "-o", options) as server:
        with pytest.raises(OSError):
            Client(server.address, tls_context=context, timeout=PATIENCE_SECS).version()

        context.load_cert_chain(cert, key)
        client = Client(server.address, tls_context=context, timeout=PATIENCE_SECS)
        items = {f"k{size}": os.urandom(size) for size in (0, 100, 20_000, 1_000_000)}
        assert client.set_many(items, noreply=False) == []
        assert client.get_many(items) == items
