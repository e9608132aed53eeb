"""Four Django workers are moved from memcached one at a time, moved back, and moved for good."""

import itertools
import signal
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection

from django_worker import LIMIT
from processes import (
    HERE,
    PATIENCE_SECS,
    daemon,
    eventually,
    following,
    memcached,
    reserved_port,
    utsuwa,
)
from pymemcache import Client

WORKERS = range(4)


def request(worker, path, cookie=""):
    with closing(HTTPConnection(str(worker), timeout=PATIENCE_SECS)) as connection:
        connection.request("GET", f"/{path}", headers={"Cookie": cookie})
        return connection.getresponse()


class Site:
    """The workers, and what their visitors have done so far."""

    def __init__(self, stack, cache):
        self.stack = stack
        self.workers = [self.start(cache) for _ in WORKERS]
        self.names = map(str, itertools.count())
        self.logged_in, self.logged_out, self.exhausted = [], [], []
        assert request(self.workers[0], "lock").status == 200

    def start(self, cache):
        port = self.stack.enter_context(reserved_port())
        command = [sys.executable, HERE / "django_worker.py", port, cache]
        return self.stack.enter_context(daemon(port, *command))

    def roll(self, cache):
        for index in WORKERS:
            self.workers[index].kill()
            self.workers[index] = self.start(cache)
            self.check()

    def statuses(self, path, cookie=""):
        return [request(worker, path, cookie).status for worker in self.workers]

    def check(self):
        """Changes something through each worker, and sees that all workers agree on everything."""
        for worker, other in itertools.pairwise([*self.workers, self.workers[0]]):
            for _ in range(2):
                cookie = request(worker, "log_in").headers["Set-Cookie"].split(";")[0]
                self.logged_in.append(cookie)
            self.logged_out.append(self.logged_in.pop(0))
            assert request(other, "log_out", self.logged_out[-1]).status == 200
            assert self.statuses("lock") == [409] * len(WORKERS)
            assert request(worker, "unlock").status == request(other, "lock").status == 200

        self.exhausted.append(f"limited/{next(self.names)}")
        tries = [status for _ in range(8) for status in self.statuses(self.exhausted[-1])]
        assert tries == [200] * LIMIT + [429] * (len(tries) - LIMIT)
        for path in self.exhausted:
            assert set(self.statuses(path)) == {429}
        for cookies, status in (self.logged_in, 200), (self.logged_out, 403):
            for cookie in cookies[:4] + cookies[-8:]:
                assert set(self.statuses("account", cookie)) == {status}


def test_workers_see_one_cache_while_they_are_moved_and_moved_back():
    with memcached() as old, utsuwa() as new, ExitStack() as stack:
        site = Site(stack, old)
        site.check()

        with following(old, new):
            site.roll(new)
            site.roll(old)
        site.check()
        target = Client(new.address, timeout=PATIENCE_SECS)
        eventually("following ends", lambda: not target.stats("utsuwa")[b"following"])

        with following("--rate", 20, old, new) as tool:
            site.roll(new)
            tool.send_signal(signal.SIGUSR1)
            while tool.poll() is None:
                site.check()
            assert tool.returncode == 0
        old.kill()
        site.check()
        for cookies, status in (site.logged_in, 200), (site.logged_out, 403):
            assert {request(site.workers[0], "account", it).status for it in cookies} == {status}
