"""Servers and client programs as child processes, which never outlive a test."""

import getpass
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
PATIENCE_SECS = 60


@dataclass
class Daemon:
    process: subprocess.Popen[bytes]
    port: int

    @property
    def address(self) -> tuple[str, int]:
        return "127.0.0.1", self.port

    def __str__(self) -> str:
        return f"127.0.0.1:{self.port}"

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def listens(self) -> bool:
        assert self.process.poll() is None, f"{self.process.args!r} ended"
        with socket.socket() as probe:
            return probe.connect_ex(self.address) == 0


def eventually(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECS
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


@contextmanager
def reserved_port() -> Iterator[int]:
    """A port that the kernel hands to nobody else, but on which a child may listen."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def daemon(port: int, *command: object) -> Iterator[Daemon]:
    child = Daemon(subprocess.Popen([str(word) for word in command]), port)
    try:
        eventually(f"{command[0]} listens", child.listens)
        yield child
    finally:
        child.kill()


@contextmanager
def utsuwa(*flags: object) -> Iterator[Daemon]:
    """A server with four shards."""
    with (
        reserved_port() as port,
        daemon(port, "utsuwa", "-l", "127.0.0.1", "-p", port, "-t", 4, *flags) as server,
    ):
        yield server


@contextmanager
def memcached(*flags: object) -> Iterator[Daemon]:
    with reserved_port() as port:
        common = ["-l", "127.0.0.1", "-p", port, "-u", getpass.getuser()]
        with daemon(port, "memcached", *common, *flags) as server:
            yield server


@contextmanager
def following(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    """`utsuwa copy --follow`, once clients may be switched."""
    command = ["utsuwa", "copy", "--follow", *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as tool:
        try:
            assert tool.stdout
            assert tool.stdout.readline().startswith("following")
            yield tool
        finally:
            tool.kill()


def run(*command: object, check: bool = True) -> str:
    """Runs a program in this directory, and returns what it printed."""
    done = subprocess.run(
        [str(word) for word in command],
        cwd=HERE,
        stdout=subprocess.PIPE,
        text=True,
        timeout=2 * PATIENCE_SECS,
        check=False,
    )
    assert not check or done.returncode == 0, done.stdout
    return done.stdout
