"""Starts utsuwa and memcached, and has a tool compare their replies in each protocol.

Usage: compare.py TOOL MEMCACHED SEEDS [flags for the tool]
"""

import getpass
import subprocess
import sys

from processes import daemon, reserved_port, utsuwa


def main(tool: str, memcached: str, seeds: str, *tool_flags: str) -> int:
    # With its LRU maintainer, memcached can let an item outlive flush_all.
    flags = ["-l", "127.0.0.1", "-u", getpass.getuser(), "-o", "no_lru_maintainer"]
    failed = 0
    with (
        reserved_port() as port,
        daemon(port, memcached, "-p", port, *flags) as theirs,
        utsuwa() as ours,
    ):
        for protocol in ("text", "meta", "binary"):
            for seed in range(1, int(seeds) + 1):
                stream = ["--protocol", protocol, "--seed", str(seed), *tool_flags]
                servers = ["--a", str(theirs), "--b", str(ours)]
                failed += subprocess.call([sys.executable, tool, *servers, *stream]) != 0
    print(f"compared: {3 * int(seeds) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
