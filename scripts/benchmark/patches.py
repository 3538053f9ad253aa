"""Deltas of real software with `--patch` and without, and `zstd --patch-from` on the same tars."""

import json
import resource
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from benchmark.measure import MIB, Command, Meter, run
from benchmark.releases import COMPRESSORS, GIANT, PAIRS, layer, tar
from benchmark.upstream import Workload, empty_registry, workspace

PROGRAMS = ["crane", "skopeo", "go", "zstd"]
LARGE_FILES = Workload(None, 1024, 0)
TARGET_RATIOS = {"zlib": 10, "go": 10, "crane": 6, "skopeo": 6}


@dataclass
class Delta:
    tar_bytes: int
    whole_bytes: int
    patched_bytes: int
    mirror_seconds: float  # of CPU
    import_seconds: float
    peak_bytes: int


def cost(command: Command, folder: Path) -> tuple[float, int]:
    """CPU seconds and peak memory. The registries do not count, since they are still running."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with Meter(folder) as meter:
        meter.run(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, meter.sample.peak_bytes


def archive_bytes(folder: Path) -> int:
    return sum(volume.stat().st_size for volume in folder.glob("*.tar"))


def deltas(pairs: Sequence[str], compressor: str, work: Path) -> Iterator[Delta]:
    """The site has every old release. Each delta adds a new one under another name, so only content finds its base."""
    with (
        workspace(work, LARGE_FILES) as folder,
        empty_registry(work, LARGE_FILES) as upstream,
        empty_registry(work, LARGE_FILES) as inside,
    ):
        images: list[dict[str, str]] = []

        def publish(pair: str, age: str) -> None:
            images.append({"name": f"{upstream.host}/bench/image{len(images)}:1"})
            blob = layer(pair, age, compressor)
            run(["crane", "append", "--oci-empty-base", "--new_layer", blob, "--new_tag", images[-1]["name"]], folder)
            imageset = {"kind": "ImageSetConfiguration", "mirror": {"additionalImages": images}}
            (folder / "imageset.json").write_text(json.dumps(imageset))

        mirror: Command = ["ferry", "mirror", "-c", "imageset.json", "--sign-key", work / "ferry.key"]
        into: Command = [f"docker://{inside.host}/mirror", "--key", work / "ferry.pub"]
        for pair in pairs:
            publish(pair, "old")
        run([*mirror, "file://old"], folder)
        run(["ferry", "import", "old", *into], folder)
        for since, pair in zip(["old", *pairs], pairs, strict=False):
            publish(pair, "new")
            run([*mirror, "--since", since, "file://whole"], folder)
            whole = archive_bytes(folder / "whole")
            shutil.rmtree(folder / "whole")
            made, make_peak = cost([*mirror, "--since", since, "--patch", f"file://{pair}"], folder)
            rebuilt, import_peak = cost(["ferry", "import", pair, *into], folder)
            print(f"  {pair}, {compressor}: {made:.1f} and {rebuilt:.1f} CPU s", file=sys.stderr)
            sizes = tar(pair, "new").stat().st_size, whole, archive_bytes(folder / pair)
            yield Delta(*sizes, made, rebuilt, max(make_peak, import_peak))


def zstd_bytes(pair: str, work: Path) -> int:
    """Its patch gives the tar, and not the compressed layer."""
    run(["zstd", "-9", "--force", f"--patch-from={tar(pair, 'old')}", tar(pair, "new"), "-o", "patch.zst"], work)
    return (work / "patch.zst").stat().st_size


def total(parts: Sequence[Delta]) -> Delta:
    *sums, _ = (sum(column) for column in zip(*map(astuple, parts), strict=True))
    return Delta(*[*sums, max(part.peak_bytes for part in parts)])


def row(name: str, compressor: str, delta: Delta, zstd: int | None) -> str:
    cells = [name, compressor, *(f"{size / 1e6:.2f}" for size in astuple(delta)[:3])]
    cells += [f"{delta.whole_bytes / delta.patched_bytes:.1f}", f"{delta.whole_bytes / zstd:.1f}" if zstd else ""]
    cells += [f"{delta.tar_bytes / 1e6 / seconds:.1f}" for seconds in (delta.mirror_seconds, delta.import_seconds)]
    return f"| {' | '.join(cells)} | {delta.peak_bytes / MIB:.0f} |"


def patches(pairs: Sequence[str], work: Path) -> None:
    usual = [pair for pair in pairs if pair in PAIRS]
    baseline, rows = [zstd_bytes(pair, work) for pair in usual], []
    for compressor in COMPRESSORS if usual else ():
        parts = list(deltas(usual, compressor, work))
        rows += [row(pair, compressor, part, zstd) for pair, part, zstd in zip(usual, parts, baseline, strict=True)]
        rows.append(row(f"**total**; target {TARGET_RATIOS[compressor]}", compressor, total(parts), sum(baseline)))
    if GIANT in pairs:
        rows += [row(GIANT, "skopeo", part, None) for part in deltas([GIANT], "skopeo", work)]
    print("\npatches: the targets are 5 MB/s for mirror, 15 MB/s for import, and 1024 MiB a core\n")
    print("| pair | compressor | tar MB | whole MB | patched MB | whole / patched | whole / zstd's patch ", end="")
    print("| mirror, tar MB a CPU s | import, tar MB a CPU s | peak MiB |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|", *rows, sep="\n", flush=True)
