"""ferry and its peers. Each works in a folder of its own, and leaves out the steps that it does not have."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmark.measure import Command, Meter, Sample, disk_bytes, warm
from benchmark.upstream import Job, Registry, Workload, destination, workspace


class Tool:
    steps: Sequence[str] = ("mirror", "import")
    programs: Sequence[str] = ()
    pushes_manifests = True

    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.folder = job, folder

    def prepare(self) -> None:
        """What is done before the clock starts."""

    def mirror(self, meter: Meter) -> None:
        raise NotImplementedError

    def verify(self, meter: Meter) -> None:
        raise NotImplementedError

    def load(self, meter: Meter, registry: Registry) -> None:
        raise NotImplementedError


class Ferry(Tool):
    steps = ("mirror", "verify", "import")

    def mirror(self, meter: Meter) -> None:
        key = self.job.keys / "ferry.key"
        # Other strings in real bundles name real registries, and the other tools are not given them either.
        flags = ["--declared-only", "--sign-key", str(key)]
        meter.run(["ferry", "mirror", "-c", self.job.imageset, f"file://{self.folder}/out", *flags])

    def verify(self, meter: Meter) -> None:
        meter.run(["ferry", "verify", self.folder / "out", "--key", self.job.keys / "ferry.pub"])

    def load(self, meter: Meter, registry: Registry) -> None:
        key = self.job.keys / "ferry.pub"
        meter.run(["ferry", "import", self.folder / "out", f"docker://{registry.host}/mirror", "--key", key])


class Floor(Tool):
    """Moves the blobs with curl, 16 at once and unchecked, and hashes them with openssl on every core."""

    steps = ("mirror", "verify", "import")
    programs = ("curl", "openssl")
    pushes_manifests = False
    CURL = ("curl", "--fail", "--fail-early", "--no-progress-meter", "--parallel", "--parallel-max", "16", "-K", "-")

    def mirror(self, meter: Meter) -> None:
        config = "".join(
            f'url "http://{self.job.upstream.host}/v2/{repository}/blobs/{digest}"\noutput "{self.folder / digest}"\n'
            for digest, (repository, _) in self.job.blobs().items()
        )
        meter.run([*self.CURL, "--parallel-immediate"], config)

    def verify(self, meter: Meter) -> None:
        cores = len(os.sched_getaffinity(0))
        blobs = self.job.blobs()
        files = [self.folder / digest for digest in sorted(blobs, key=lambda digest: blobs[digest][1])]
        shares = [" ".join(path.name for path in files[core::cores]) for core in range(min(cores, len(files)))]
        script = f'cd "{self.folder}" && openssl dgst -sha256 $0'
        meter.run_each(["sh", "-c", script], [[share] for share in shares], cores)

    def load(self, meter: Meter, registry: Registry) -> None:
        curl, blobs = [*self.CURL, "--parallel-immediate"], self.job.blobs()
        starts = f'url "http://{registry.host}/v2/mirror/blobs/uploads/"\n' * len(blobs)
        uploads = meter.run([*curl, "--request", "POST", "--write-out", "%header{location}\n"], starts).split()
        config = "".join(
            f'url "{upload}&digest={digest}"\nupload-file "{self.folder / digest}"\n'
            for upload, digest in zip(uploads, blobs, strict=True)
        )
        meter.run([*curl, "--header", "Expect:"], config)


class Skopeo(Tool):
    """Several processes, with one layout an image and one folder of blobs."""

    programs = ("skopeo",)
    COPY = ("skopeo", "--insecure-policy", "copy", "--quiet", "--preserve-digests")

    def pairs(self, registry: Registry, prefix: str) -> list[list[str]]:
        return [
            [f"docker://{registry.host}/{prefix}{image.repository}@{image.digest}", f"oci:{self.folder}/{n}:image"]
            for n, image in enumerate(self.job.images)
        ]

    def mirror(self, meter: Meter) -> None:
        flags = ["--src-tls-verify=false", f"--dest-shared-blob-dir={self.folder}/blobs"]
        meter.run_each([*self.COPY, *flags], self.pairs(self.job.upstream, ""))

    def load(self, meter: Meter, registry: Registry) -> None:
        flags = ["--dest-tls-verify=false", f"--src-shared-blob-dir={self.folder}/blobs"]
        meter.run_each([*self.COPY, *flags], [pair[::-1] for pair in self.pairs(registry, "mirror/")])


class Crane(Tool):
    """One process and one layout, which crane cannot push back to separate repositories."""

    steps: Sequence[str] = ("mirror",)
    programs = ("crane",)

    def mirror(self, meter: Meter) -> None:
        images = [image.at(self.job.upstream) for image in self.job.images]
        meter.run(["crane", "pull", "--format=oci", *images, self.folder / "out"])


class ParallelCrane(Tool):
    """Several processes, with one layout an image and one folder of blobs."""

    programs = ("crane",)

    def prepare(self) -> None:
        (self.folder / "blobs").mkdir()
        for n in range(len(self.job.images)):
            (self.folder / str(n)).mkdir()
            (self.folder / f"{n}/blobs").symlink_to("../blobs")

    def mirror(self, meter: Meter) -> None:
        pairs = [[image.at(self.job.upstream), f"{self.folder}/{n}"] for n, image in enumerate(self.job.images)]
        meter.run_each(["crane", "pull", "--format=oci"], pairs)

    def load(self, meter: Meter, registry: Registry) -> None:
        pairs = [
            [f"{self.folder}/{n}", f"{registry.host}/mirror/{image.repository}@{image.digest}"]
            for n, image in enumerate(self.job.images)
        ]
        meter.run_each(["crane", "push"], pairs)


class OcMirror(Tool):
    pushes_manifests = False  # not checked: it leaves out the images that bundles do not declare

    def command(self) -> Command:
        return [os.path.abspath(os.environ["OC_MIRROR"]), "--v2", "-c", self.job.imageset]

    def mirror(self, meter: Meter) -> None:
        meter.run([*self.command(), "--src-tls-verify=false", f"file://{self.folder}/out"])

    def load(self, meter: Meter, registry: Registry) -> None:
        places = [f"--from=file://{self.folder}/out", f"docker://{registry.host}/mirror"]
        meter.run([*self.command(), "--dest-tls-verify=false", *places])


PEERS: dict[str, type[Tool]] = {
    "floor": Floor,
    "skopeo-x8": Skopeo,
    "crane": Crane,
    "crane-x8": ParallelCrane,
    "oc-mirror": OcMirror,
}


def cross(kind: type[Tool], job: Job, workload: Workload, work: Path) -> Iterator[tuple[str, Sample]]:
    """One tool's steps, once. Its caches count as its disk, and do not cross to the import."""
    with workspace(work, workload) as folder:
        tool = kind(job, folder)
        tool.prepare()
        with Meter(folder / "outside") as meter:
            tool.mirror(meter)
        meter.sample.disk_bytes = disk_bytes(folder)
        yield "mirror", meter.sample
        warm(folder)
        if "verify" in tool.steps:
            with Meter(folder / "inside") as meter:
                tool.verify(meter)
            yield "verify", meter.sample
        if "import" in tool.steps:
            with destination(work, workload) as registry:
                with Meter(folder / "inside") as meter:
                    tool.load(meter, registry)
                for image in job.images[:-1] if tool.pushes_manifests else []:  # ferry rebuilds the catalog
                    registry.manifest(f"mirror/{image.repository}", image.digest)
            yield "import", meter.sample
