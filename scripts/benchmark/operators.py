"""Catalogs and made-up operators, pushed to a loopback registry."""

import gzip
import hashlib
import io
import json
import subprocess
import tarfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmark.upstream import HTTP, OCI_MANIFEST, SCRIPTS, Registry

LABEL = "operators.operatorframework.io"


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def push(registry: Registry, repository: str, files: dict[str, bytes], labels: dict[str, str]) -> str:
    """Returns the image's name, by digest."""
    base = f"http://{registry.direct}/v2/{repository}"

    def send(method: str, url: str, kind: str, data: bytes) -> str:
        with HTTP.open(urllib.request.Request(url, data, {"Content-Type": kind}, method=method)) as reply:
            return str(reply.headers["Location"])

    def blob(kind: str, data: bytes) -> dict[str, Any]:
        upload = send("POST", f"{base}/blobs/uploads/", "application/octet-stream", b"")
        send("PUT", f"{upload}&digest={digest_of(data)}", "application/octet-stream", data)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest_of(data), "size": len(data)}

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as layer:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            layer.addfile(entry, io.BytesIO(content))
    rootfs = {"type": "layers", "diff_ids": [digest_of(packed.getvalue())]}
    config = {"architecture": "amd64", "os": "linux", "config": {"Labels": labels}, "rootfs": rootfs}
    layers = [blob("layer.v1.tar+gzip", gzip.compress(packed.getvalue(), 3))]
    image = {"schemaVersion": 2, "config": blob("config.v1+json", json.dumps(config).encode()), "layers": layers}
    manifest = json.dumps({"mediaType": OCI_MANIFEST, **image}).encode()
    send("PUT", f"{base}/manifests/v1", OCI_MANIFEST, manifest)
    return f"{registry.host}/{repository}@{digest_of(manifest)}"


def manifests(name: str, image: str) -> list[dict[str, Any]]:
    """A CRD, and a ClusterServiceVersion whose Deployment has no pods and so is ready without a node."""
    group = f"{name}.example.com"
    fields = {f"field{n}": {"type": "string", "description": "What this field does. " * 8} for n in range(50)}
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}]
    names = {"kind": "Thing", "plural": "things"}
    pod = {"serviceAccountName": name, "containers": [{"name": "manager", "image": image}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    deployment = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template}
    rules = [{"apiGroups": [group], "resources": ["things"], "verbs": ["*"]}]
    rights = [{"serviceAccountName": name, "rules": rules}]
    install = {"deployments": [{"name": name, "spec": deployment}], "permissions": rights, "clusterPermissions": rights}
    examples = [{"apiVersion": f"{group}/v1", "kind": "Thing", "spec": dict.fromkeys([*fields][:10], "value")}]
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"things.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": versions},
    }
    csv = {
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {"name": f"{name}.v1.0.0", "annotations": {"alm-examples": json.dumps(examples)}},
        "spec": {
            "version": "1.0.0",
            "displayName": name,
            "description": "It manages things. " * 100,
            "installModes": [{"type": "AllNamespaces", "supported": True}],
            "customresourcedefinitions": {"owned": [{"name": f"things.{group}", "kind": "Thing", "version": "v1"}]},
            "install": {"strategy": "deployment", "spec": install},
        },
    }
    return [crd, csv]


def publish(registry: Registry, name: str, operator: str) -> list[dict[str, Any]]:
    """Pushes a bundle, and returns its package's blobs."""
    labels = {"mediatype": "registry+v1", "package": name, "channels": "stable", "manifests": "manifests/"}
    labels = {f"{LABEL}.bundle.{key}.v1": value for key, value in labels.items()}
    files = {f"manifests/{it['kind']}.json": json.dumps(it).encode() for it in manifests(name, operator)}
    files["metadata/annotations.yaml"] = json.dumps({"annotations": labels}).encode()
    image, bundle = push(registry, f"bundles/{name}", files, labels), f"{name}.v1.0.0"
    properties = [{"type": "olm.package", "value": {"packageName": name, "version": "1.0.0"}}]
    return [
        {"schema": "olm.package", "name": name, "defaultChannel": "stable"},
        {"schema": "olm.channel", "package": name, "name": "stable", "entries": [{"name": bundle}]},
        {"schema": "olm.bundle", "package": name, "name": bundle, "image": image, "properties": properties},
    ]


def big_catalog(registry: Registry, work: Path, copies: int, operators: list[str]) -> tuple[str, int]:
    """Pushes scripts/big-catalog's, with made-up operators added. Returns its image, and how many bundles it has."""
    folder = work / "configs"
    subprocess.run([SCRIPTS / "big-catalog", folder, str(copies)], check=True)
    files = {str(path.relative_to(work)): path.read_bytes() for path in sorted(folder.glob("*/*"))}
    operator = push(registry, "operator", {"manager": b""}, {})
    with ThreadPoolExecutor(4) as pool:
        for name, blobs in zip(operators, pool.map(lambda it: publish(registry, it, operator), operators), strict=True):
            files[f"configs/{name}/catalog.json"] = "\n".join(map(json.dumps, blobs)).encode()
    bundles = len(operators) + sum(content.count(b'\n    "schema": "olm.bundle"') for content in files.values())
    return push(registry, "catalogs/big", files, {f"{LABEL}.index.configs.v1": "/configs"}), bundles
