"""Registries on loopback, and the images that the workloads put into them."""

import hashlib
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmark.measure import MIB, Command

SCRIPTS = Path(__file__).resolve().parents[1]
OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Workload:
    packages: int | None
    image_kib: int
    round_trip_ms: int
    in_memory: bool = False  # whether imports go to crane's registry, which waits for no disk


@contextmanager
def workspace(work: Path, workload: Workload) -> Iterator[Path]:
    """A new folder. Where files are small, it stays until `work` goes: for a minute after thousands of files are
    removed, ext4 without a journal makes new ones far more slowly, and the next run would pay for that."""
    folder = Path(tempfile.mkdtemp(dir=work))
    yield folder
    if workload.image_kib >= 1024:
        shutil.rmtree(folder)


@contextmanager
def server(command: Command, port: int) -> Iterator[int]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 60
            while not listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"bench: {command[0]} did not start")
                time.sleep(0.05)
            yield process.pid
        finally:
            process.kill()


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Registry:
    direct: str
    host: str  # what the tools use: behind the slow link, if there is one

    def manifest(self, repository: str, selector: str) -> tuple[str, bytes]:
        url = f"http://{self.direct}/v2/{repository}/manifests/{selector}"
        with HTTP.open(urllib.request.Request(url, headers={"Accept": OCI_MANIFEST})) as reply:
            return reply.headers["Docker-Content-Digest"], reply.read()


@contextmanager
def empty_registry(work: Path, workload: Workload) -> Iterator[Registry]:
    with ExitStack() as stack:
        folder = stack.enter_context(workspace(work, workload))
        public = port = free_port()
        config = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(folder)}},
            "http": {"addr": f"127.0.0.1:{port}"},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        stack.enter_context(server(["docker-registry", "serve", folder / "config.yaml"], port))
        if workload.round_trip_ms:
            public = free_port()
            link = [str(SCRIPTS / "slow-link"), str(public), str(port), str(workload.round_trip_ms)]
            stack.enter_context(server(link, public))
        yield Registry(f"127.0.0.1:{port}", f"127.0.0.1:{public}")


@contextmanager
def destination(work: Path, workload: Workload) -> Iterator[Registry]:
    if workload.in_memory:
        port = free_port()
        host = f"127.0.0.1:{port}"
        with server(["crane", "registry", "serve", "--address", host], port):
            yield Registry(host, host)
    else:
        with empty_registry(work, workload) as registry:
            yield registry


@dataclass(frozen=True)
class Image:
    repository: str
    digest: str
    manifest: bytes

    def at(self, registry: Registry) -> str:
        return f"{registry.host}/{self.repository}@{self.digest}"

    def blobs(self) -> list[dict[str, Any]]:
        manifest = json.loads(self.manifest)
        return [manifest["config"], *manifest["layers"]]


@dataclass
class Job:
    upstream: Registry
    imageset: Path
    keys: Path
    images: list[Image]  # the catalog is the last

    def blobs(self) -> dict[str, tuple[str, int]]:
        """A repository that has each blob, and its size."""
        return {blob["digest"]: (image.repository, blob["size"]) for image in self.images for blob in image.blobs()}


def seed(upstream: Registry, workload: Workload, work: Path) -> Job:
    limit = [f"--limit={workload.packages}"] if workload.packages else []
    flags = [f"--registry={upstream.direct}", f"--name={upstream.host}", f"--image-kib={workload.image_kib}", *limit]
    seeder: Command = [SCRIPTS / "seed-registry", work / "bundles", "--out", work, *flags]
    subprocess.run(seeder, check=True, stdout=sys.stderr)
    references = [line for name in ("declared.txt", "undeclared.txt") for line in (work / name).read_text().split()]
    images: dict[Image, None] = {}  # a set that keeps its order
    for reference in [*references, f"{upstream.host}/catalogs/community:v1"]:
        name, _, digest = reference.partition("/")[2].partition("@")
        repository, _, tag = name.partition(":")
        images[Image(repository, *upstream.manifest(repository, digest or tag or "latest"))] = None
    return Job(upstream, work / "imageset.yaml", work, list(images))


def write_layout(folder: Path, images: int, layer_bytes: int) -> None:
    """An OCI layout of images `acme/appN:1`, each with one layer that is mostly a hole in its file."""
    (folder / "blobs/sha256").mkdir(parents=True)

    def put(kind: str, chunks: Iterable[bytes]) -> dict[str, Any]:
        digest = hashlib.sha256()
        with (folder / "new").open("wb") as file:
            for chunk in chunks:
                digest.update(chunk)
                file.seek(len(chunk), os.SEEK_CUR) if chunk is hole else file.write(chunk)
            size = file.truncate()
        (folder / "new").rename(folder / "blobs/sha256" / digest.hexdigest())
        return {
            "mediaType": f"application/vnd.oci.image.{kind}",
            "digest": f"sha256:{digest.hexdigest()}",
            "size": size,
        }

    hole, manifests = bytes(MIB), []
    for n in range(images):
        layer = put("layer.v1.tar", [*[hole] * (layer_bytes // MIB), random.Random(n).randbytes(layer_bytes % MIB)])
        config = {"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}}
        image = {"schemaVersion": 2, "config": put("config.v1+json", [json.dumps(config).encode()]), "layers": [layer]}
        name = {"org.opencontainers.image.ref.name": f"acme/app{n}:1"}
        manifests.append({**put("manifest.v1+json", [json.dumps(image).encode()]), "annotations": name})
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
    (folder / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
