"""Seeded commands of each protocol, on few keys so that they meet each other's items."""

import base64
import random
import struct

# memcached pads a counter that gets shorter with spaces, so nothing is appended to one.
COUNTERS = [b"count1", b"count2", b"count3"]
OTHERS = [b"a", b"b", b"c", b"d", b"user:1", b"user:2", "größe".encode(), b"w" * 250]
KEYS = COUNTERS + OTHERS

AMOUNTS = [0, 1, 7, 95, 1000, 1 << 32, (1 << 63) + 1, (1 << 64) - 1]
CLIENT_FLAGS = [0, 3, 1 << 16, (1 << 32) - 1]
# No item ends during a run, and a remaining time is known by its number of digits.
LASTING = [0, 0, 5000, 70_000, 2_592_000, 2_140_000_000]
ENDED = 2_592_001
OVERSIZE = bytes(2 << 20)
PACKET = struct.Struct(">BBHBBHIIQ")

ODD_LINES = {
    "text": [
        b"nonsense a",
        b"Get a",
        b"get   a  b ",
        b"get a\nget b",
        b"get" + b" a b c" * 150,
        b"incr count1 -5",
        b"decr count1 ten",
        b"incr count1 18446744073709551616",
        b"touch a soon",
        b"gats soon a",
        b"flush_all soon",
        b"delete a 0",
        b"delete " + b"w" * 251,
        b"touch " + b"w" * 251 + b" 1",
        b"set a 0 0 -3",
        b"set a 0 0 2\r\nlonger",
        b"set b 0 0 %d\r\n%b" % (len(OVERSIZE), OVERSIZE),
        b"prepend c 0 0 %d\r\n%b" % (len(OVERSIZE), OVERSIZE),
    ],
    "meta": [
        b"mx a",
        b"mg a f f",
        b"mg a Y",
        b"mg a Tsoon",
        b"mg a k Pproxy Lhint",
        b"mg a O" + b"1" * 40,
        b"mg " + b"w" * 251 + b" v",
        b"ms a",
        b"ms a two",
        b"ms a 2\r\nlonger",
        b"ms a 2 MZ\r\nok",
        b"ma count1 Dten",
        b"ma count1 MZ",
        b"ms b %d\r\n%b" % (len(OVERSIZE), OVERSIZE),
    ],
}


class Commands:
    """Two of these with one seed make the same commands, but for each server's own CAS values."""

    def __init__(self, seed: int, tokens: dict[bytes, int]) -> None:
        self.random, self.tokens = random.Random(seed), tokens
        self.pick = self.random.choice

    def one_in(self, count: int) -> bool:
        return self.random.randrange(count) == 0

    def token(self, key: bytes) -> int:
        return self.tokens.get(key, 1 << 62)

    def value(self, key: bytes) -> bytes:
        if key in COUNTERS:
            return self.pick([b"%d" % self.pick(AMOUNTS)] * 6 + [b"four", b"%d" % (1 << 64)])
        if self.one_in(10):
            return self.pick([b"", b"v\r\n", b"END\r\nMN\r\n"])
        # memcached 1.6.18 looks for a minus sign past a counter's end, among older values.
        noise = self.random.randbytes(self.pick([0, 20, 20, 300, 300, 5000, 40_000]))
        return b"v" + noise.replace(b"-", b"+")

    def exptime(self) -> int:
        return ENDED if self.one_in(12) else self.pick(LASTING)

    def text(self) -> bytes:
        if self.one_in(25):
            return self.pick([*ODD_LINES["text"], b"flush_all", b"flush_all noreply"]) + b"\r\n"
        end = b" noreply\r\n" if self.one_in(4) else b"\r\n"
        key, exptime = self.pick(KEYS), -1 if self.one_in(30) else self.exptime()
        match self.pick(["read"] * 4 + ["store"] * 5 + ["extend", "count", "count", "end"]):
            case "read":
                verb = self.pick([b"get", b"gets", b"gat %d" % exptime, b"gats %d" % exptime])
                keys = self.random.choices(KEYS, k=self.pick([1, 1, 3, 9]))
                return b" ".join([verb, *keys]) + b"\r\n"
            case "count":
                verb, key = self.pick([b"incr", b"decr"]), self.pick([*COUNTERS, key])
                return b"%b %b %d%b" % (verb, key, self.pick(AMOUNTS), end)
            case "end":
                return self.pick([b"delete " + key, b"touch %b %d" % (key, exptime)]) + end
            case "extend":
                verb, key = self.pick([b"append", b"prepend"]), self.pick(OTHERS)
            case _:
                verb = self.pick([b"set", b"set", b"add", b"replace", b"cas"])
        value, token = self.value(key), b" %d" % self.token(key) if verb == b"cas" else b""
        line = b"%b %b %d %d %d" % (verb, key, self.pick(CLIENT_FLAGS), exptime, len(value))
        return line + token + end + value + b"\r\n"

    def meta(self) -> bytes:
        if self.one_in(25):
            return self.pick([*ODD_LINES["meta"], b"flush_all"]) + b"\r\n"
        verb = self.pick([b"mg"] * 3 + [b"ms"] * 3 + [b"md", b"ma"])
        key = self.pick(COUNTERS if verb == b"ma" else KEYS)
        lasting, is_counter = self.pick(LASTING), key in COUNTERS
        ttl, create, compare = b"T%d" % lasting, b"N%d" % lasting, b"C%d" % self.token(key)
        match verb:
            case b"mg":
                offers = [b"v", b"f", b"t", b"c", b"u", b"l", b"q", ttl]
                offers += [] if is_counter else [b"s", b"h", b"R20000", create]
            case b"ms":
                modes = b"SER" if is_counter else b"SERAP"
                offers = [b"c", b"q", b"T%d" % self.exptime(), b"M%c" % self.pick(modes)]
                # Whether a token is older than an item's depends on how a server counts.
                offers += [b"F%d" % self.pick(CLIENT_FLAGS), self.pick([compare, compare, b"I"])]
            case b"md":
                offers = [b"q", compare] + ([] if is_counter else [b"I", ttl])
            case _:
                offers = [b"v", b"t", b"c", b"M%c" % self.pick(b"ID+-"), compare]
                offers += [b"D%d" % self.pick(AMOUNTS), b"J%d" % self.pick(AMOUNTS)]
                offers += [self.pick([create, b"q"])]
        flags = [flag for flag in [*offers, b"k"] if self.one_in(3)] + [b"O%d" % KEYS.index(key)]
        self.random.shuffle(flags)
        if key == b"d":
            key, flags = base64.b64encode(key), [*flags, b"b"]
        if verb != b"ms":
            return b" ".join([verb, key, *flags]) + b"\r\n"
        value = self.value(key)
        return b" ".join([verb, key, b"%d" % len(value), *flags]) + b"\r\n" + value + b"\r\n"

    def binary(self) -> bytes:
        key, extras, value, compares = self.pick(KEYS), b"", b"", self.one_in(4)
        if self.one_in(40):  # A flush, loud or quiet, a no-op, or no opcode at all.
            return PACKET.pack(0x80, self.pick([0x08, 0x18, 0x0A, 0x6E]), 0, 0, 0, 0, 0, 0, 0)
        match self.pick(["read"] * 3 + ["store"] * 4 + ["extend", "count", "touch", "delete"]):
            case "read":
                opcodes, compares = [0x00, 0x09, 0x0C, 0x0D], False
            case "touch":
                opcodes, compares = [0x1C, 0x1D, 0x1E, 0x23, 0x24], False
                extras = struct.pack(">I", self.exptime())
            case "delete":
                opcodes = [0x04, 0x14]
            case "count":
                opcodes, key = [0x05, 0x06, 0x15, 0x16], self.pick(COUNTERS)
                exptime = self.pick([self.exptime(), (1 << 32) - 1])
                extras = struct.pack(">QQI", self.pick(AMOUNTS), self.pick(AMOUNTS), exptime)
            case "extend":
                opcodes, key = [0x0E, 0x0F, 0x19, 0x1A], self.pick(OTHERS)
                value = self.value(key)
            case _:
                opcodes = [0x01, 0x01, 0x02, 0x03, 0x11, 0x12, 0x13]
                extras = struct.pack(">II", self.pick(CLIENT_FLAGS), self.exptime())
                value = OVERSIZE if self.one_in(150) else self.value(key)
        body, token = extras + key + value, self.token(key) if compares else 0
        lengths = (len(key), len(extras), 0, 0, len(body))
        return PACKET.pack(0x80, self.pick(opcodes), *lengths, KEYS.index(key), token) + body
