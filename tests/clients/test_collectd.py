"""collectd's memcached plugin, which records nothing if `stats` is longer than 4,096 bytes."""

import re
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest
from processes import HERE, PATIENCE_SECS, Daemon, eventually, reserved_port, utsuwa
from pymemcache import Client

# Ten million requests a second reach this in four months.
LARGE_COUNT = "98765432109876"
# The digits of the rows that cannot grow that far. Every other row gets LARGE_COUNT.
BOUNDED_ROWS = {
    10: "uptime time time_since_server_cert_refresh",
    7: "pid max_connections curr_connections connection_structures extstore_io_queue",
    4: "threads",
    2: "pointer_size hash_power_level log_watchers",
    1: """accepting_conns hash_is_expanding lru_crawler_running
        listen_disabled_num time_in_listen_disabled_us reserved_fds unexpected_napi_ids
        round_robin_fallback log_worker_dropped log_worker_written lrutail_reflocked
        lru_bumps_dropped slab_reassign_running slab_reassign_evictions_nomem
        slab_reassign_inline_reclaim slab_reassign_busy_items slab_reassign_busy_deletes
        slab_reassign_busy_nomem extstore_compact_resc_cold extstore_compact_resc_old""",
}


@pytest.fixture
def server(tmp_path):
    """A server with every feature that adds rows to `stats`."""
    options = f"ext_path={tmp_path}/flash:256m,ssl_chain_cert={HERE}/../wire/tls/fixtures/v1.pem"
    with reserved_port() as port:
        plain = f"notls:127.0.0.1:{port}"
        with utsuwa("-e", tmp_path / "memory", "-Z", "-o", options, "-l", plain) as secured:
            eventually("the plain port is open too", Daemon(secured.process, port).listens)
            yield "127.0.0.1", port


def recorded(address, folder, series):
    """The first values that collectd records for a series."""
    program = shutil.which("collectd")
    assert program
    usr = Path(program).parents[1]
    (folder / "collectd.conf").write_text(f"""
        Hostname "host"
        Interval 0.2
        BaseDir "{folder}"
        PluginDir "{usr}/lib/collectd"
        TypesDB "{usr}/share/collectd/types.db"
        LoadPlugin csv
        LoadPlugin memcached
        <Plugin memcached>
            <Instance "cache">
                Address "{address[0]}"
                Port "{address[1]}"
            </Instance>
        </Plugin>
    """)

    def lines():
        files = folder.glob(f"*/memcached-cache/{series}-*")
        return [line for file in files for line in file.read_text().splitlines()[1:]]

    with subprocess.Popen([program, "-f", "-C", folder / "collectd.conf"]) as collectd:
        try:
            eventually(f"collectd records {series}", lambda: bool(lines()))
        finally:
            collectd.kill()
    return lines()[0].split(",")[1:]


def aged_stats(address):
    """The server's reply to `stats`, with the numbers that it could have after years of load."""
    values = {
        name: "1" * digits for digits, names in BOUNDED_ROWS.items() for name in names.split()
    }
    with socket.create_connection(address, PATIENCE_SECS) as connection:
        connection.sendall(b"stats\r\nquit\r\n")
        reply = connection.makefile("rb").read().decode()
    reply = re.sub(r"(rusage_\w+) \d+", r"\1 9876543210", reply)
    return re.sub(
        r"(\w+) \d+\r", lambda row: f"{row[1]} {values.get(row[1], LARGE_COUNT)}\r", reply
    )


@contextmanager
def replaying(reply):
    """A server that answers every line with `reply`."""

    class Handler(StreamRequestHandler):
        def handle(self):
            for _ in self.rfile:
                self.wfile.write(reply.encode())

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as replayer:
        threading.Thread(target=replayer.serve_forever).start()
        try:
            yield replayer.server_address
        finally:
            replayer.shutdown()


def test_collectd_records_a_server_with_a_memory_file_flash_and_tls(server, tmp_path):
    assert Client(server).set_many({f"key:{n}": b"x" for n in range(42)}, noreply=False) == []
    assert recorded(server, tmp_path, "memcached_items-current") == ["42.000000"]


def test_collectd_still_records_when_every_counter_has_14_digits(server, tmp_path):
    reply = aged_stats(server)
    assert len(reply) < 4096, "add new rows to `stats utsuwa`"
    with replaying(reply) as address:
        assert recorded(address, tmp_path, "memcached_octets") == [LARGE_COUNT, LARGE_COUNT]
