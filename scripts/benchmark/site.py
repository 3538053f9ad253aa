"""A site after years of imports, and what one more import and a prune's listing cost there.

The past is written straight into the registry's storage, since hundreds of real imports would take an hour.
"""

import gzip
import hashlib
import io
import json
import os
import tarfile
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmark.measure import Command, run
from benchmark.upstream import OCI_MANIFEST, free_port, server

SIZES = [(52, 2_000), (520, 20_000)]  # imports, and images over all of them
STREAMS = 4
MONTHS_KEPT = 5  # each lock has the images of so many imports of its stream


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def canonical(lock: dict[str, Any]) -> bytes:
    return json.dumps(lock, indent=2, sort_keys=True).encode() + b"\n"


class Storage:
    """The folders of distribution's filesystem driver."""

    def __init__(self, folder: Path) -> None:
        self.root = folder / "docker/registry/v2"

    def write(self, path: str, content: bytes) -> None:
        file = self.root / path
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)

    def blob(self, links: str, media_type: str, content: bytes) -> dict[str, Any]:
        digest = digest_of(content)
        self.write(f"blobs/sha256/{digest[7:9]}/{digest[7:]}/data", content)
        self.write(f"repositories/{links}/sha256/{digest[7:]}/link", digest.encode())
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    def image(self, repository: str, tag: str, layers: list[bytes], annotations: dict[str, str]) -> bytes:
        def add(kind: str, content: bytes) -> dict[str, Any]:
            return self.blob(f"{repository}/_layers", f"application/vnd.oci.image.{kind}", content)

        config = json.dumps({"architecture": "amd64", "os": "linux", "comment": tag}).encode()
        parts = {"config": add("config.v1+json", config), "layers": [add("layer.v1.tar+gzip", it) for it in layers]}
        manifest = json.dumps({"schemaVersion": 2, "mediaType": OCI_MANIFEST, **parts, "annotations": annotations})
        digest = self.blob(f"{repository}/_manifests/revisions", OCI_MANIFEST, manifest.encode())["digest"]
        self.write(f"repositories/{repository}/_manifests/tags/{tag}/current/link", digest.encode())
        return manifest.encode()


def add_images(storage: Storage, prefix: str, stream: int, numbers: range) -> dict[str, bytes]:
    """Each has a layer of its own on a common one. Gives the manifests by name."""
    names = [(f"team{stream}/app{number % 50}", str(number)) for number in numbers]
    return {f"{path}:{tag}": storage.image(f"{prefix}{path}", tag, [b"base", tag.encode()], {}) for path, tag in names}


def config_of(host: str, names: list[str]) -> dict[str, Any]:
    return {"additionalImages": [{"name": f"{host}/{name}"} for name in names]}


def add_record(storage: Storage, host: str, number: int, images: dict[str, bytes]) -> None:
    def entry(name: str) -> dict[str, Any]:
        path, tag = name.split(":")
        place = {"reference": f"{host}/{name}", "digest": digest_of(images[name]), "path": path, "tag": tag}
        return {**place, "size": len(images[name]), "reasons": [], "neededBy": ["additionalImages"]}

    name = f"team{number % STREAMS}"
    parts = (part for it in map(json.loads, images.values()) for part in [it["config"], *it["layers"]])
    lock = canonical(
        {
            "version": 3,
            "stream": {"id": digest_of(name.encode())[7:19], "name": name, "number": 1},
            "request": {"mirror": config_of(host, list(images))},
            "catalogs": [],
            "images": [entry(name) for name in sorted(images)],
            "layers": {part["digest"]: part["size"] for part in parts},
        }
    )
    files = {"lock.json": lock, **{f"blobs/sha256/{digest_of(it)[7:]}": it for it in images.values()}}
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for path, content in files.items():
            info = tarfile.TarInfo(path)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    content_id, rules = digest_of(lock), [{"source": host, "path": "", "tags": True}]
    record = {"version": 1, "time": "2026-01-01T00:00:00Z", "content": content_id, "allowed": []}
    summary = json.dumps({**record, "images": len(images), "catalogs": [], "mirrors": rules})
    tag, packed = f"{number:06}-{content_id[7:19]}", gzip.compress(layer.getvalue(), 1)
    storage.image("mirror/ferry-imports", tag, [packed], {"airgap.ferry.import": summary})


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    requests: int
    peak_mib: float


def costs(imports: int, images: int, work: Path) -> Iterator[tuple[str, Cost]]:
    port = free_port()
    host, storage, log = f"127.0.0.1:{port}", Storage(work), work / "access.log"
    months: list[dict[str, bytes]] = []
    for number in range(1, imports + 1):
        new = range(images * (number - 1) // imports, images * number // imports)
        months.append(add_images(storage, "mirror/", number % STREAMS, new))
        kept = {name: it for month in months[::-STREAMS][:MONTHS_KEPT] for name, it in month.items()}
        add_record(storage, host, number, kept)
    stream = imports % STREAMS
    upstream = list(add_images(storage, "", stream, range(images - 190, images + 10)))
    config = {"version": "0.1", "log": {"level": "error"}, "http": {"addr": host}}
    filesystem = {"filesystem": {"rootdirectory": str(work)}, "delete": {"enabled": True}}
    (work / "config.yaml").write_text(json.dumps({**config, "storage": filesystem}))

    def measure(command: Command) -> Cost:
        before, start = log.read_bytes().count(b"\n"), time.monotonic()
        run(["time", "--format=%U %S %M", "--output=cost", "ferry", *command], work)
        seconds, (user, system, peak_kib) = time.monotonic() - start, map(float, (work / "cost").read_text().split())
        return Cost(seconds, user + system, log.read_bytes().count(b"\n") - before, peak_kib / 1024)

    def cross(folder: str, names: list[str], *flags: str) -> Cost:
        imageset = {"kind": "ImageSetConfiguration", "mirror": config_of(host, names)}
        (work / "imageset.json").write_text(json.dumps(imageset))
        run(["ferry", "mirror", "-c", "imageset.json", "--stream", f"team{stream}", *flags, f"file://{folder}"], work)
        return measure(["import", folder, f"docker://{host}/mirror", "--allow-unsigned"])

    with server(["sh", "-c", 'exec docker-registry serve "$0" >"$1"', work / "config.yaml", log], port):
        yield "the first import, which reads every lock", cross("base", upstream[:-10])
        yield "import of a delta of 10 images", cross("delta", upstream, "--since", "base")
        yield "prune's listing", measure(["prune", f"docker://{host}/mirror", "--no-clusters"])


def site(work: Path) -> None:
    results = []
    for imports, images in SIZES:
        with tempfile.TemporaryDirectory(dir=work) as folder:
            results.append(dict(costs(imports, images, Path(folder))))
    print(f"\nsite: {' and '.join(f'{imports} imports with {images} images' for imports, images in SIZES)}")
    print(f"load average {os.getloadavg()[1]:.1f}; the target is 12 times the cost at most, in under 256 MiB\n")
    print("| step | wall s | ferry's CPU s | requests | peak MiB |\n|---|--:|--:|--:|--:|")
    for step in results[0]:
        pairs = zip(*(vars(result[step]).values() for result in results), strict=True)
        cells = [f"{few:.4g} → {many:.{5 if many > 999 else 3}g} ({many / few:.1f}×)" for few, many in pairs]
        print("|", " | ".join([step, *cells]), "|", flush=True)
