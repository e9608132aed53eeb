"""Has Prometheus scrape two uneven servers with the files in deploy/, through restarts and
mistakes, and checks what the dashboard and the alerts make of them."""

import contextlib
import itertools
import json
import math
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
IDENTITY = DEPLOY.parent / "tests/wire/tls/fixtures/v1.pem"
PANELS = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
PATIENCE_SECS = 90

# The only panels that may add servers up, since no server's trouble hides in their sums.
SUMMED = {"Requests", "Refusals", "Memory by prefix", "Misses by prefix", "Evictions by prefix"}
SIZING = "Miss ratio with other amounts of memory"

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

# What Prometheus must answer for a server on which 100 keys were set and 125 were read.
ANSWERS = {
    "count(up * memcached_up == 1)": 2,
    "max(memcached_current_items)": 100,
    "max(memcached_limit_bytes)": 256 << 20,
    'sum(memcached_commands_total{command="set"})': 100,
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


def series(port: int, query: str) -> list[tuple[dict[str, str], float]]:
    path = "query?" + urllib.parse.urlencode({"query": query})
    return [(row["metric"], float(row["value"][1])) for row in api(port, path)["result"]]


def expect_answer(port: int, query: str, value: float) -> None:
    expect(query, [value], lambda: [value for _, value in series(port, query)])


def queries(panel: Any) -> list[str]:
    """As Grafana sends them with all servers chosen."""
    return [
        target["expr"].replace("$__rate_interval", "6s").replace("$instance", ".+")
        for target in panel.get("targets", [])
    ]


def expect_panel(port: int, title: str, low: float, high: float, **labels: str) -> None:
    """Waits until the panel's first query has one line with these labels, within these bounds."""
    query = next(queries(panel)[0] for panel in PANELS if panel["title"] == title)
    wanted = f"{low} to {high}"

    def look() -> object:
        values = [value for line, value in series(port, query) if labels.items() <= line.items()]
        return wanted if len(values) == 1 and low <= values[0] <= high else values

    expect(f"{title} {labels}", wanted, look)


def alerts(port: int, instance: str) -> dict[str, str]:
    """The summary of each alert that fires for a server."""
    return {
        alert["labels"]["alertname"].removeprefix("Utsuwa"): alert["annotations"]["summary"]
        for alert in api(port, "alerts")["alerts"]
        if alert["state"] == "firing" and alert["labels"]["instance"] == instance
    }


def expect_alerts(port: int, instance: str, *names: str) -> None:
    expect(f"alerts of {instance}", set(names), lambda: set(alerts(port, instance)))


class Server:
    def __init__(self, stack: contextlib.ExitStack, binary: str, *flags: str) -> None:
        self.port, self.metrics_port = (stack.enter_context(free_port()) for _ in range(2))
        self.instance = f"127.0.0.1:{self.metrics_port}"
        self._stack = stack
        self._command = [binary, "-p", str(self.port), "--metrics-listen", self.instance, *flags]
        self._command += ["--metrics-prefixes", ":1:report,:1:user"]
        self._start()

    def _start(self) -> None:
        self.process = self._stack.enter_context(running(*self._command))
        expect("/healthz", "ok\n", lambda: fetch(self.metrics_port, "/healthz"))

    def restart(self, web: int, how: signal.Signals) -> None:
        """Prometheus sees a restart as an uptime that falls, so that has to rise first."""
        uptime = f'memcached_uptime_seconds{{instance="{self.instance}"}}'
        resets = series(web, f"resets({uptime}[30m])")[0][1]
        expect_answer(web, f"{uptime} >= bool 4", 1)
        self.process.send_signal(how)
        self.process.wait()
        self._start()
        expect_answer(web, f"resets({uptime}[30m])", resets + 1)

    def run(self, commands: str) -> None:
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE_SECS) as client:
            client.sendall(f"{commands}mn\r\n".encode())
            assert b"MN\r\n" in client.makefile("rb")

    def read(self, hits: int, misses: int) -> None:
        sets = "".join(f"ms :1:user:{n} 1 q\r\nx\r\n" for n in range(hits))
        self.run(sets + "".join(f"mg :1:user:{n} q\r\n" for n in range(hits)) + miss(misses))

    def flood(self, batch: int, megabytes: int) -> None:
        keys = (f":1:report:{batch}-{n}" for n in range(10 * megabytes))
        self.run("".join(f"ms {key} 100000 q\r\n{'x' * 100_000}\r\n" for key in keys))


def miss(count: int) -> str:
    return "".join(f"mg :1:absent:{n} q\r\n" for n in range(count))


@contextlib.contextmanager
def busy(server: Server) -> Iterator[None]:
    """Keeps a small server evicting, while 43% of its reads miss."""
    stop = threading.Event()

    def work() -> None:
        for batch in itertools.count():
            server.flood(batch, 2)
            server.read(hits=57, misses=43)
            if stop.wait(0.2):
                return

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def lint(page: str) -> None:
    command = ["promtool", "check", "metrics"]
    result = subprocess.run(command, input=page, capture_output=True, text=True, check=False)
    complaints = set(result.stderr.splitlines()) - INHERITED_LINT
    assert result.returncode in (0, 3) and not complaints, result.stderr


def configure(directory: Path, servers: list[Server]) -> Path:
    """The shipped configuration, with these servers and without the waiting."""
    shutil.copy(DEPLOY / "prometheus-alerts.yml", directory)
    text = (DEPLOY / "prometheus.yml").read_text()
    config = directory / "prometheus.yml"
    targets = json.dumps([server.instance for server in servers])
    config.write_text(text.replace('["127.0.0.1:9150"]', targets).replace("15s", "1s"))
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


def check_every_panel(web: int) -> None:
    def faults() -> set[str]:
        found = set()
        for panel in PANELS:
            for lines in (series(web, query) for query in queries(panel)):
                if not any(math.isfinite(value) for _, value in lines):
                    found.add(f"{panel['title']} is blank")
                if panel["title"] not in SUMMED and any("instance" not in at for at, _ in lines):
                    found.add(f"{panel['title']} adds servers up")
        return found

    expect("faults of the dashboard", set(), faults)


def check_uneven_servers(web: int, small: Server, large: Server) -> None:
    # So many misses that their count is lower after a restart than it was before.
    small.run(miss(20_000))
    with busy(small):
        expect_panel(web, "Evictions", 1, math.inf, instance=small.instance)
        expect_panel(web, "Memory in use", 0.8, 1, instance=small.instance)
        expect_panel(web, "Memory in use", 0, 0.1, instance=large.instance)
        expect_panel(web, "Memory by prefix", 12 << 20, 17 << 20, prefix=":1:report")
        check_every_panel(web)
        lint(fetch(small.metrics_port, "/metrics"))
    # With flash there is only the real size.
    expect_answer(web, f'count(utsuwa_sizing_misses{{instance="{large.instance}"}})', 1)


def check_restarts(web: int, server: Server) -> None:
    server.restart(web, signal.SIGTERM)
    at = server.instance
    expect_panel(web, "Items at the last restore", 100, math.inf, instance=at, status="loaded")
    with busy(server):
        expect_panel(web, "Hit ratio", 0.56, 0.58, instance=at)
        expect_panel(web, SIZING, 0.42, 0.44, instance=at, percent="100")
    expect_alerts(web, at)

    for _ in range(2):
        server.restart(web, signal.SIGTERM)
    expect_alerts(web, at, "Restarting")
    assert not re.search("los[et]", alerts(web, at)["Restarting"])

    server.restart(web, signal.SIGKILL)
    expect_alerts(web, at, "Restarting", "RestoreFailed")
    expect_panel(web, "Items at the last restore", 0, 0, instance=at, status="not_saved")


def check_reloads(web: int, server: Server, identity: Path) -> None:
    for text, failed in [("cut short", ["ReloadFailed"]), (identity.read_text(), [])]:
        identity.write_text(text)
        server.process.send_signal(signal.SIGHUP)
        expect_alerts(web, server.instance, "WillSaveNothing", *failed)


def main(binary: str) -> None:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=Path(binary).parent)))
        identity = Path(shutil.copy(IDENTITY, directory))
        small = Server(stack, binary, "-l127.0.0.1", "-m16", "-t2", "-e", str(directory / "memory"))
        # Some features have metrics only where they are on. This one's -e cannot be written.
        large = Server(
            stack,
            binary,
            *("-lnotls:127.0.0.1", "-m256", "-t4", "-Z", "-e", str(directory / "absent/memory")),
            *("-o", f"ssl_chain_cert={identity},ext_path={directory / 'flash'}:8M"),
            "--compress",
        )
        web = stack.enter_context(free_port())
        prometheus = running(
            "prometheus",
            f"--config.file={configure(directory, [small, large])}",
            f"--storage.tsdb.path={directory / 'data'}",
            f"--web.listen-address=127.0.0.1:{web}",
            "--log.level=warn",
        )
        stack.enter_context(prometheus)

        large.read(hits=100, misses=25)
        lint(fetch(large.metrics_port, "/metrics"))
        for query, value in ANSWERS.items():
            expect_answer(web, query, value)
        check_rules(web)
        check_uneven_servers(web, small, large)
        check_reloads(web, large, identity)
        check_restarts(web, small)

        large.process.terminate()
        expect_answer(web, 'ALERTS{alertname="UtsuwaDown", alertstate="pending"}', 1)
        expect_panel(web, "Servers up", 0, 0, instance=large.instance)


if __name__ == "__main__":
    main(sys.argv[1])
