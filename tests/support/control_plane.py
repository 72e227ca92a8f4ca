"""Real etcd and kube-apiserver on 127.0.0.1, with the scheduler and controllers on request."""

import contextlib
import http.client
import json
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import psutil

from tests.support.kube_api import HOST, Api, ApiError, Json
from tests.support.programs import program

T = TypeVar("T")

PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")
#: Those that replace pods and keep budgets. The others would miss the kubelets and the cloud.
CONTROLLERS = ("deployment", "replicaset", "statefulset", "daemonset", "disruption")
CONFIG_KIND = "KubeSchedulerConfiguration"


class ControlPlaneError(RuntimeError):
    """The control plane could not be started or did not behave as expected."""


def free_ports(count: int) -> list[int]:
    """Return ``count`` distinct loopback ports that were free a moment ago."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for sock in sockets:
            sock.bind((HOST, 0))
        return [sock.getsockname()[1] for sock in sockets]


class ControlPlane:
    """Made by `control_plane`."""

    api: Api

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.kubeconfig = directory / "kubeconfig"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.token = secrets.token_hex(16)
        self.certificate = directory / "certs" / "apiserver.crt"
        self.etcd_port, self._peer_port, self.port = free_ports(3)

    def log_path(self, name: str) -> Path:
        """Return the file that collects the output of the child called ``name``."""
        return self.directory / f"{name}.log"

    def client(self) -> Api:
        """Return a new connection to the API server."""
        return Api(self.port, self.token, self.certificate)

    def wait(self, what: str, probe: Callable[[], T | None], timeout: float = 120) -> T:
        """Poll ``probe`` until it is truthy; fail early if a child process has died."""
        deadline, delay = time.monotonic() + timeout, 0.002
        while not (result := probe()):
            for name, process in self.processes.items():
                if process.poll() is not None:
                    tail = self.log_path(name).read_text(errors="replace")[-1500:]
                    raise ControlPlaneError(f"{name} exited with {process.returncode}:\n{tail}")
            if time.monotonic() > deadline:
                raise ControlPlaneError(f"timed out waiting for {what}")
            time.sleep(delay)
            delay = min(delay * 1.3, 0.2)
        return result

    def _spawn(self, name: str, flags: Sequence[str]) -> None:
        # A bare environment keeps proxies, ETCD_* settings and any real KUBECONFIG out.
        with self.log_path(name).open("wb") as log:
            self.processes[name] = subprocess.Popen(
                [program(name), *flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                # Collecting garbage less often saves CPU, and these runs are short.
                env={"HOME": str(self.directory), "GOGC": "400"},
            )

    def start_api(self, flags: Sequence[str], rbac: bool) -> None:
        """Start etcd and the API server, and wait until pods can be created."""
        etcd, peer = (f"http://{HOST}:{port}" for port in (self.etcd_port, self._peer_port))
        self._spawn(
            "etcd",
            [
                "--data-dir=etcd",
                f"--listen-client-urls={etcd}",
                f"--advertise-client-urls={etcd}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
                "--unsafe-no-fsync",
            ],
        )
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        self._spawn(
            "kube-apiserver",
            [
                f"--etcd-servers={etcd}",
                f"--bind-address={HOST}",
                f"--advertise-address={HOST}",
                f"--secure-port={self.port}",
                "--endpoint-reconciler-type=none",  # allows a loopback advertise address
                "--cert-dir=certs",
                "--token-auth-file=tokens.csv",
                "--anonymous-auth=false",
                f"--authorization-mode={'RBAC' if rbac else 'AlwaysAllow'}",
                # The generated serving key will do: no openssl needed.
                f"--service-account-issuer=https://{HOST}:{self.port}",
                "--service-account-key-file=certs/apiserver.key",
                "--service-account-signing-key-file=certs/apiserver.key",
                "--service-cluster-ip-range=10.96.0.0/16",
                # These rely on controllers that are not running.
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,ResourceQuota",
                "--enable-priority-and-fairness=false",
                *flags,
            ],
        )
        self.api = self.wait("the API server", self._connect)
        self.write_kubeconfig(self.kubeconfig, {"token": self.token})

    def write_kubeconfig(self, path: Path, user: Json, context: str = "test") -> Path:
        cluster = {
            "server": f"https://{HOST}:{self.port}",
            "certificate-authority": str(self.certificate),
        }
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": context,
            "clusters": [{"name": context, "cluster": cluster}],
            "users": [{"name": context, "user": user}],
            "contexts": [{"name": context, "context": {"cluster": context, "user": context}}],
        }
        path.write_text(json.dumps(kubeconfig))
        return path

    def create_all(self, objects: Sequence[Json], connections: int = 8) -> None:
        """Create many objects quickly, in no particular order."""

        def create_share(offset: int) -> None:
            with contextlib.closing(self.client()) as api:
                for each in objects[offset::connections]:
                    api.create(each)

        with ThreadPoolExecutor(connections) as pool:
            list(pool.map(create_share, range(connections)))

    def cpu_seconds(self, name: str) -> float:
        """The time that the child called ``name`` has used so far."""
        times = psutil.Process(self.processes[name].pid).cpu_times()
        return times.user + times.system

    def _connect(self) -> Api | None:
        try:
            with contextlib.closing(self.client()) as api:
                api.call("GET", "/readyz")
                api.call("GET", "/api/v1/namespaces/default")
        except (OSError, http.client.HTTPException, ApiError):
            return None
        return api

    def start_scheduler(self, config: Json | None = None, flags: Sequence[str] = ()) -> None:
        """Start kube-scheduler with ``config``, no listening port and no client rate limit."""
        if config and config.get("extenders"):
            raise ControlPlaneError("scheduler extenders call other servers and are not supported")
        merged = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": CONFIG_KIND,
            **(config or {}),
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 1e5, "burst": 100_000},
        }
        (self.directory / "scheduler.json").write_text(json.dumps(merged))
        self._spawn("kube-scheduler", ["--config=scheduler.json", "--secure-port=0", *flags])

    def start_controllers(self) -> None:
        """Start kube-controller-manager, with no listening port and no client rate limit."""
        self._spawn(
            "kube-controller-manager",
            [
                f"--kubeconfig={self.kubeconfig}",
                f"--controllers={','.join(f'{name}-controller' for name in CONTROLLERS)}",
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=100000",
                "--kube-api-burst=100000",
            ],
        )

    def stop_scheduler(self) -> None:
        scheduler = self.processes.pop("kube-scheduler")
        scheduler.kill()
        scheduler.wait()

    def stop(self) -> None:
        """Kill the children, newest first. Their state is disposable, so no grace is given."""
        for process in reversed(self.processes.values()):
            process.kill()
            process.wait()
        self.processes.clear()


@contextlib.contextmanager
def control_plane(*api_flags: str, rbac: bool = False) -> Iterator[ControlPlane]:
    """Run etcd and an API server in a temporary directory, and remove it all afterwards."""
    for name in PROGRAMS:
        program(name)
    with tempfile.TemporaryDirectory(prefix="control-plane-") as directory:
        plane = ControlPlane(Path(directory))
        try:
            plane.start_api(api_flags, rbac)
            with contextlib.closing(plane.api):
                yield plane
        finally:
            plane.stop()
