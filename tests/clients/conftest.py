from collections.abc import Iterator

import pytest
from processes import PATIENCE_SECS, Daemon, utsuwa
from pymemcache import Client


@pytest.fixture
def server() -> Iterator[Daemon]:
    with utsuwa() as server:
        yield server


@pytest.fixture
def client(server: Daemon) -> Client:
    return Client(server.address, timeout=PATIENCE_SECS)
