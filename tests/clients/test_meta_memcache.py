"""meta-memcache, which speaks only the meta protocol."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from meta_memcache import (
    CacheClient,
    Key,
    LeasePolicy,
    RecachePolicy,
    ServerAddress,
    SetMode,
    StalePolicy,
    connection_pool_factory_builder,
)
from processes import PATIENCE_SECS


@pytest.fixture
def cache(server):
    pools = connection_pool_factory_builder(
        connection_timeout=PATIENCE_SECS, recv_timeout=PATIENCE_SECS
    )
    return CacheClient.cache_client_from_servers([ServerAddress(*server.address)], pools)


def test_values_of_any_type_come_back_under_any_key(cache):
    items = {Key(f"key {n} 器"): {"n": n, "text": "x" * 10 * n} for n in range(200)}
    for key, value in items.items():
        cache.set(key, value, ttl=1000, no_reply=True)
    assert cache.multi_get([*items, Key("missing")]) == {**items, Key("missing"): None}


def test_writes_can_be_conditional(cache):
    assert cache.set("k", 1, ttl=1000, set_mode=SetMode.ADD)
    assert not cache.set("k", 2, ttl=1000, set_mode=SetMode.ADD)
    _, cas = cache.get_cas("k")
    assert cache.set("k", 3, ttl=1000, cas_token=cas)
    assert not cache.delete("k", cas_token=cas)
    assert cache.get("k") == 3


def test_a_counter_is_created_and_counted_in_one_step(cache):
    assert cache.delta_and_get("n", 1) is None
    assert [cache.delta_initialize_and_get("n", 5, 10, 1000) for _ in range(2)] == [10, 15]
    assert cache.delta_and_get("n", -20) == 0


def test_a_stampede_computes_the_value_once(cache):
    policy = LeasePolicy(
        ttl=1000, miss_retries=3000, miss_retry_wait=0.02, miss_max_retry_wait=0.02
    )
    computed = []

    def read(reader):
        value = cache.get_or_lease("report", policy)
        if value is None:
            computed.append(reader)
            cache.set("report", value := f"by {reader}", ttl=1000)
        return value

    with ThreadPoolExecutor(8) as threads:
        values = set(threads.map(read, range(8)))
    assert [f"by {reader}" for reader in computed] == list(values)


def test_one_reader_refreshes_a_stale_item_while_the_others_get_the_old_value(cache):
    cache.set("k", "old", ttl=1000)
    assert cache.delete("k", stale_policy=StalePolicy(mark_stale_on_deletion_ttl=500))
    assert [cache.get("k") for _ in range(3)] == [None, "old", "old"]
    cache.set("k", "new", ttl=1000)
    assert cache.get("k") == "new"


def test_one_reader_refreshes_an_item_that_is_about_to_expire(cache):
    cache.set("k", "old", ttl=500)
    policy = RecachePolicy(ttl=1000)
    assert [cache.get("k", recache_policy=policy) for _ in range(3)] == [None, "old", "old"]
