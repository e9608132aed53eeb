"""Sends the same seeded commands to utsuwa and memcached, and fails at the first other reply.

Usage: compare.py MEMCACHED [SEEDS]

What may rightly differ is masked: CAS values, which are numbered as they appear, remaining and idle
times, and the spaces with which memcached pads a counter.
"""

import getpass
import random
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

from processes import PATIENCE_SECS, Daemon, daemon, reserved_port, utsuwa
from random_commands import COUNTERS, KEYS, PACKET, Commands

BURSTS = 300
FLUSH, VERSION = 0x08, 0x0B


class Conversation:
    """One connection, which ends every burst by asking for the version."""

    def __init__(self, server: Daemon, protocol: str, seed: int) -> None:
        self.socket = socket.create_connection(server.address, PATIENCE_SECS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input, self.is_binary = self.socket.makefile("rb"), protocol == "binary"
        self.tokens: dict[bytes, int] = {}
        self.numbers: dict[tuple[bytes, int], int] = {}
        self.next_command = getattr(Commands(seed, self.tokens), protocol)
        self.exchange([self.keyless(FLUSH, b"flush_all")], 0)

    def keyless(self, opcode: int, line: bytes) -> bytes:
        return PACKET.pack(0x80, opcode, *[0] * 7) if self.is_binary else line + b"\r\n"

    def exchange(self, commands: list[bytes], cut: int) -> list[bytes]:
        """Sends in two writes, which part `cut` bytes from the start, and returns the replies."""
        burst = b"".join([*commands, self.keyless(VERSION, b"version")])
        with ThreadPoolExecutor(1) as writer:
            for piece in (burst[:cut], burst[cut:]):
                writer.submit(self.socket.sendall, piece)
            return list(iter(self.packet if self.is_binary else self.line, None))

    def number(self, key: bytes, token: int) -> int:
        if token == 0:
            return 0
        self.tokens[key] = token
        return self.numbers.setdefault((key, token), len(self.numbers) + 1)

    def packet(self) -> bytes | None:
        *head, length, opaque, token = PACKET.unpack(self.input.read(PACKET.size))
        body, key = self.input.read(length), KEYS[opaque]
        if head[1] == VERSION:
            return None
        has_value = head[3] > 0
        body = body.rstrip(b" ") if key in COUNTERS and has_value else body
        return b"%a %b cas %d %b" % (head, key, self.number(key, token), body)

    def line(self) -> bytes | None:
        line = self.input.readline()
        assert line.endswith(b"\r\n"), f"a reply is cut short: {line!r}"
        match line[:-2].split(b" "):
            case [b"VERSION", *_]:
                return None
            case [b"VALUE", key, flags, length, *tokens]:
                numbers = [self.number(key, int(token)) for token in tokens]
                return b"VALUE %b %b %a %b" % (key, flags, numbers, self.value(key, length))
            case [b"VA", length, *flags]:
                return b"VA %b %b" % (self.masked(flags), self.value(key_of(flags), length))
            case [b"HD" | b"EN" | b"NF" | b"NS" | b"EX" as code, *flags]:
                return code + b" " + self.masked(flags)
        return line

    def value(self, key: bytes, length: bytes) -> bytes:
        block = self.input.read(int(length) + 2)
        return re.sub(rb" +\r\n", b"\r\n", block) if key in COUNTERS else block

    def masked(self, flags: list[bytes]) -> bytes:
        def mask(flag: bytes) -> bytes:
            match flag[:1]:
                case b"c":
                    return b"c%d" % self.number(key_of(flags), int(flag[1:]))
                case b"t":
                    return re.sub(rb"\d", b"9", flag)
                case b"l":
                    return b"l"
            return flag

        return b" ".join(map(mask, flags))


def key_of(flags: list[bytes]) -> bytes:
    """The opaque token of a meta command is its key's place in the list."""
    return next((KEYS[int(flag[1:])] for flag in flags if flag.startswith(b"O")), b"")


def compare(servers: list[Daemon], protocol: str, seed: int) -> bool:
    conversations = [Conversation(server, protocol, seed) for server in servers]
    sizes, replies = random.Random(seed), 0
    for _ in range(BURSTS):
        count, cut = sizes.choice([1, 2, 8, 30, 120]), sizes.randrange(200)
        bursts = [[it.next_command() for _ in range(count)] for it in conversations]
        heard = [it.exchange(burst, cut) for it, burst in zip(conversations, bursts, strict=True)]
        for place, (theirs, ours) in enumerate(zip_longest(*heard, fillvalue=b"nothing")):
            if theirs != ours:
                print(*(command[:100] for command in bursts[0]), sep="\n")
                print(f"{protocol}, seed {seed}: reply {place + 1} to these commands differs")
                print(f"memcached: {theirs[:400]!r}\nutsuwa:    {ours[:400]!r}")
                return False
        replies += len(heard[0])
    print(f"{protocol}, seed {seed}: {replies} replies are the same")
    return True


def main(memcached: str, seeds: str = "3") -> int:
    # With its LRU maintainer, memcached can let an item outlive flush_all.
    flags = ["-l", "127.0.0.1", "-u", getpass.getuser(), "-o", "no_lru_maintainer"]
    with (
        reserved_port() as port,
        daemon(port, memcached, "-p", port, *flags) as theirs,
        utsuwa() as ours,
    ):
        runs = [(name, seed) for name in ("text", "meta", "binary") for seed in range(int(seeds))]
        failures = sum(not compare([theirs, ours], *run) for run in runs)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
