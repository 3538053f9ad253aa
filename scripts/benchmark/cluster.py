"""A throwaway API server, and the installer beside it."""

import http.client
import json
import os
import re
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmark.measure import MIB
from benchmark.upstream import SCRIPTS, free_port, server

Object = dict[str, Any]
FERRY = "/apis/ferry.airgap/v1"
PATIENCE = 600


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.kubeconfig = folder / "kubeconfig"
        self.address = self.kubeconfig.read_text().split("https://")[1].split('"')[0]
        self.tls = ssl.create_default_context(cafile=folder / "state/ca.crt")
        self.tls.load_cert_chain(folder / "state/admin.crt", folder / "state/admin.key")
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self.local = threading.local()

    def connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self.address, context=self.tls, timeout=PATIENCE)

    def request(self, method: str, path: str, body: Object | None = None) -> str:
        if time.monotonic() > getattr(self.local, "good_until", 0):  # the server closes idle connections
            self.local.connection, self.local.good_until = self.connect(), time.monotonic() + 60
        self.local.connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
        reply = self.local.connection.getresponse()
        text: str = reply.read().decode()
        if reply.status >= 300:
            sys.exit(f"bench: {method} {path}: {text[:500]}")
        return text

    def create(self, path: str, objects: Iterable[Object]) -> None:
        with ThreadPoolExecutor(8) as pool:
            for _ in pool.map(lambda body: self.request("POST", path, body), objects):
                pass

    def wait(self, kind: str, count: int, holds: Callable[[Object], Any], name: str = "") -> Object:
        """Returns as soon as `holds` has been true of `count` objects, with the last of them."""
        only = f"&fieldSelector=metadata.name={name}" if name else ""
        done, deadline = set(), time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with closing(self.connect()) as connection:
                connection.request("GET", f"{FERRY}/{kind}?watch=1&resourceVersion=0&timeoutSeconds=60{only}")
                for line in connection.getresponse():
                    found: Object = json.loads(line).get("object", {})
                    if "uid" in found.get("metadata", {}) and holds(found):
                        done.add(found["metadata"]["uid"])
                    if len(done) >= count:
                        return found
        sys.exit(f"bench: gave up with {len(done)} of {count} {kind} {name}")

    def writes(self) -> int:
        """By anyone, but for the renewal of leases."""
        pattern = r'^apiserver_request_total\{(?!.*resource="leases").*verb="(?:APPLY|POST|PUT|PATCH|DELETE).* (\d+)$'
        return sum(map(int, re.findall(pattern, self.request("GET", "/metrics"), re.MULTILINE)))


@contextmanager
def api_server(work: Path) -> Iterator[Cluster]:
    node, folder = SCRIPTS / "node", work / "node"
    try:
        subprocess.run([node, "up", folder, "--api-only"], check=True, stdout=subprocess.DEVNULL)
        yield Cluster(folder)
    finally:
        subprocess.run([node, "down", folder], check=True)


@dataclass
class Installer:
    pid: int

    def mib(self, field: str) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024 / MIB

    def memory(self) -> str:
        return f"{self.mib('VmRSS'):.1f} MiB resident, of which {self.mib('RssAnon'):.1f} are not the program's file"

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def installer(cluster: Cluster) -> Iterator[Installer]:
    """With the flags that `bootstrap` gives its pods."""
    crds = subprocess.check_output(["ferry-installer", "crds"])
    apply = ["kubectl", f"--kubeconfig={cluster.kubeconfig}", "apply", "--server-side", "-f", "-"]
    subprocess.run(apply, input=crds, check=True, stdout=subprocess.DEVNULL)
    cluster.create("/api/v1/namespaces", [{"metadata": {"name": "ferry-system"}}])
    port = free_port()
    flags = ["--leader-elect", f"--ready-address=127.0.0.1:{port}", "--catalog-address=127.0.0.1:0"]
    with server(["env", f"KUBECONFIG={cluster.kubeconfig}", "ferry-installer", "run", *flags], port) as pid:
        yield Installer(pid)
