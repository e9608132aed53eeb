"""Django's cache backend, and its sessions on top of that."""

import django
import pytest
from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache
from django.test import override_settings

settings.configure(SECRET_KEY="only for this test")
django.setup()


@pytest.fixture(autouse=True)
def _backend(server):
    backend = "django.core.cache.backends.memcached.PyMemcacheCache"
    with override_settings(CACHES={"default": {"BACKEND": backend, "LOCATION": str(server)}}):
        yield


def test_objects_are_cached_singly_and_in_batches():
    rows = {f"row:{n}": {"id": n, "name": "器" * n} for n in range(300)}
    assert cache.set_many(rows) == []
    assert cache.get_many([*rows, "missing"]) == rows
    assert not cache.add("row:1", "ignored")
    assert cache.get_or_set("row:1", "ignored") == rows["row:1"]
    assert cache.delete("row:1")
    assert not cache.delete("row:1")
    cache.clear()
    assert cache.get_many(rows) == {}


def test_timeouts_of_zero_none_and_over_30_days_mean_what_django_says():
    for key, timeout in {"zero": 0, "none": None, "year": 365 * 86_400}.items():
        cache.set(key, key, timeout)
    assert set(cache.get_many(["zero", "none", "year"])) == {"none", "year"}
    assert cache.touch("year", 0)
    assert not cache.touch("year", 100)


def test_counting_needs_an_existing_key():
    with pytest.raises(ValueError, match="not found"):
        cache.incr("visits")
    cache.set("visits", 99)
    assert (cache.incr("visits"), cache.decr("visits", 91), cache.get("visits")) == (100, 9, 9)


def test_a_session_is_kept_until_logout():
    session = SessionStore()
    session["basket"] = [1, 2, 3]
    session.save()
    key = session.session_key
    assert SessionStore(key)["basket"] == [1, 2, 3]
    session.flush()
    assert "basket" not in SessionStore(key)
