"""A real Prometheus or VictoriaMetrics on 127.0.0.1, backfilled with the same series."""

import contextlib
import json
import subprocess
import time
from collections import defaultdict

import httpx

from tests.support.control_plane import free_ports
from tests.support.programs import program


class Metrics:
    """Series in OpenMetrics text."""

    def __init__(self):
        self._lines = defaultdict(list)

    def add(self, name, labels, times, value):
        """`value` is a number, or a function of the time."""
        series = name + "{" + ",".join(f"{k}={json.dumps(v)}" for k, v in labels.items()) + "}"
        at = value if callable(value) else lambda _: value
        self._lines[name] += (f"{series} {at(moment)} {moment}\n" for moment in times)

    def text(self):
        return "".join(line for each in self._lines.values() for line in each)

    def backfill(self, folder):
        path = folder / "metrics.txt"
        path.write_text(self.text() + "# EOF\n")
        command = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=1000h", "-q"]
        subprocess.run([program("promtool"), *command, path, folder / "data"], check=True)
        path.unlink()


@contextlib.contextmanager
def prometheus(folder, *flags):
    """Serve what was backfilled into `folder`, and yield the URL."""
    [port] = free_ports(1)
    (folder / "prometheus.yml").write_text("{}")
    command = [
        program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--storage.tsdb.retention.time=100y",
        f"--web.listen-address=127.0.0.1:{port}",
        *flags,
    ]
    with _served(command, folder, port) as url:
        yield url


@contextlib.contextmanager
def victoria_metrics(folder, metrics, *flags):
    """Serve `metrics`, and yield the URL."""
    [port] = free_ports(1)
    command = [
        program("victoria-metrics"),
        "-storageDataPath=victoria",
        "-retentionPeriod=100y",
        "-memory.allowedBytes=200MB",
        f"-httpListenAddr=127.0.0.1:{port}",
        *flags,
    ]
    with _served(command, folder, port) as url, httpx.Client(trust_env=False, timeout=60) as http:
        # This format has its times in milliseconds.
        text = metrics.text().replace("\n", "000\n")
        http.post(f"{url}/api/v1/import/prometheus", content=text).raise_for_status()
        added = f"vm_rows_added_to_storage_total {text.count(chr(10))}\n"
        deadline = time.monotonic() + 60
        while added not in http.get(f"{url}/metrics").text:
            assert time.monotonic() < deadline, "VictoriaMetrics did not take every sample"
            time.sleep(0.2)
        http.get(f"{url}/internal/force_flush").raise_for_status()
        yield url


@contextlib.contextmanager
def _served(command, folder, port):
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        url = f"http://127.0.0.1:{port}"
        deadline = time.monotonic() + 60
        while not _is_ready(url):
            assert server.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < deadline, f"{command[0]} did not start"
            time.sleep(0.05)
        yield url
    finally:
        server.kill()
        server.wait()


def _is_ready(url):
    try:
        return httpx.get(f"{url}/-/ready", trust_env=False).is_success
    except httpx.TransportError:
        return False
