"""Has Prometheus scrape a server with the files in deploy/, and checks its answers to queries."""

import contextlib
import json
import math
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
PATIENCE_SECS = 90

# memcached_exporter's counters that lack the suffix that promtool asks for.
INHERITED_LINT = {
    f'memcached_{name} counter metrics should have "_total" suffix'
    for name in [
        "uptime_seconds",
        "slab_mem_requested_bytes",
        "slab_items_evicted_time_seconds",
        "slab_items_moves_to_cold",
        "slab_items_moves_to_warm",
        "slab_items_moves_within_lru",
    ]
}

# What Prometheus must answer once 100 keys were set and 125 were read.
ANSWERS = {
    "up * memcached_up": 1,
    "memcached_current_items": 100,
    "memcached_limit_bytes": 64 << 20,
    'memcached_commands_total{command="set"}': 100,
    'sum(memcached_commands_total{command="get", status="hit"})'
    ' / sum(memcached_commands_total{command="get"})': 0.8,
    "sum(memcached_slab_current_items)": 100,
    "count(utsuwa_shard_items > 0)": 4,
    "sum(utsuwa_shard_requests_total)": 225,
    "sum(utsuwa_shard_forwarded_total) / sum(utsuwa_shard_received_total) > bool 0.5": 1,
}


@contextlib.contextmanager
def free_port() -> Iterator[int]:
    """Holds the port without listening, so that only a server told of it can take it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def running(*command: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.kill()


def expect(what: str, wanted: object, look: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECS
    while True:
        try:
            seen = look()
        except OSError as error:
            seen = error
        if seen == wanted:
            print("ok:", what, "=", wanted)
            return
        if time.monotonic() > deadline:
            sys.exit(f"{what}: wanted {wanted}, got {seen}")
        time.sleep(0.2)


def fetch(port: int, path: str) -> str:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE_SECS) as response:
        return str(response.read().decode())


def api(port: int, path: str) -> Any:
    return json.loads(fetch(port, f"/api/v1/{path}"))["data"]


def answers(port: int, query: str) -> list[float]:
    path = "query?" + urllib.parse.urlencode({"query": query})
    return [float(row["value"][1]) for row in api(port, path)["result"]]


def expect_answer(port: int, query: str, value: float) -> None:
    expect(query, [value], lambda: answers(port, query))


def load(port: int) -> None:
    sets = "".join(f"set key{n} 0 0 1 noreply\r\nx\r\n" for n in range(100))
    gets = "".join(f"get key{n}\r\n" for n in range(125))
    with socket.create_connection(("127.0.0.1", port), PATIENCE_SECS) as client:
        client.sendall(f"{sets}{gets}quit\r\n".encode())
        assert client.makefile("rb").read().count(b"VALUE") == 100


def lint(page: str) -> None:
    command = ["promtool", "check", "metrics"]
    result = subprocess.run(command, input=page, capture_output=True, text=True, check=False)
    complaints = set(result.stderr.splitlines()) - INHERITED_LINT
    assert result.returncode in (0, 3) and not complaints, result.stderr


def configure(directory: Path, metrics_port: int) -> Path:
    """The shipped configuration, with this server's port and without the waiting."""
    shutil.copy(DEPLOY / "prometheus-alerts.yml", directory)
    text = (DEPLOY / "prometheus.yml").read_text()
    config = directory / "prometheus.yml"
    config.write_text(text.replace(":9150", f":{metrics_port}").replace("15s", "1s"))
    return config


def check_rules(port: int) -> None:
    """A rule on a metric that the server lacks would pass its unit test and never fire."""
    rules = (DEPLOY / "prometheus-alerts.yml").read_text()
    used = set(re.findall(r"\b(?:memcached|utsuwa)_\w+", rules))
    expect(
        "unknown metrics in rules", set(), lambda: used - set(api(port, "label/__name__/values"))
    )
    expect(
        "health of the rules",
        {"ok"},
        lambda: {rule["health"] for rule in api(port, "rules")["groups"][0]["rules"]},
    )


def check_dashboard(port: int, cache: int) -> None:
    """Every query must give numbers for a server that is read, written and evicting."""
    dashboard = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
    queries = {
        target["expr"].replace("$__rate_interval", "1m").replace("$instance", ".+")
        for panel in dashboard["panels"]
        for target in panel["targets"]
    }
    with socket.create_connection(("127.0.0.1", cache), PATIENCE_SECS) as client:
        for n in range(200):
            client.sendall(f"ms large{n} 500000 q\r\n{'x' * 500_000}\r\n".encode())
        client.sendall(b"mg large199\r\n")
        assert client.recv(4) == b"HD\r\n"

    def is_blank(query: str) -> bool:
        values = answers(port, query)
        return not values or not all(map(math.isfinite, values))

    expect("blank queries of the dashboard", set(), lambda: set(filter(is_blank, queries)))


def main(binary: str) -> None:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=Path(binary).parent)))
        cache, metrics, web = (stack.enter_context(free_port()) for _ in range(3))
        flags = f"-l notls:127.0.0.1 -p {cache} -m 64 -t 4 --metrics-listen 127.0.0.1:{metrics}"
        # TLS, the flash tier and -e have metrics only where they are on.
        identity = DEPLOY.parent / "tests/wire/tls/fixtures/v1.pem"
        tls = ["-Z", "-o", f"ssl_chain_cert={identity}"]
        files = ["-o", f"ext_path={directory / 'flash'}:8M", "-e", str(directory / "memory")]
        server = stack.enter_context(running(binary, *flags.split(), *tls, *files))
        prometheus = running(
            "prometheus",
            f"--config.file={configure(directory, metrics)}",
            f"--storage.tsdb.path={directory / 'data'}",
            f"--web.listen-address=127.0.0.1:{web}",
            "--log.level=warn",
        )
        stack.enter_context(prometheus)

        expect("/healthz", "ok\n", lambda: fetch(metrics, "/healthz"))
        load(cache)
        lint(fetch(metrics, "/metrics"))
        for query, value in ANSWERS.items():
            expect_answer(web, query, value)
        check_rules(web)
        check_dashboard(web, cache)

        server.terminate()
        expect_answer(web, 'ALERTS{alertname="UtsuwaDown", alertstate="pending"}', 1)


if __name__ == "__main__":
    main(sys.argv[1])
