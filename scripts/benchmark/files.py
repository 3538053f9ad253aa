"""One very large file, from a path and from a URL, through every step to `ferry extract`."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from benchmark.measure import MIB, Command, Meter, Samples, record, report, run
from benchmark.upstream import Workload, empty_registry, free_port, server, workspace

SIZE = 5120 * MIB
LARGE_FILES = Workload(None, SIZE >> 10, 0)


def files(work: Path) -> None:
    samples: Samples = defaultdict(list)
    port = free_port()
    with workspace(work, LARGE_FILES) as folder, empty_registry(work, LARGE_FILES) as inside:
        with (folder / "boot.iso").open("wb") as iso:
            iso.truncate(SIZE)

        def step(name: str, command: Command) -> None:
            with Meter(folder) as meter:
                meter.run(["ferry", *command])
            record(samples, name, "ferry", meter.sample)

        def mirror(source: str, value: str) -> None:
            imageset = {"kind": "ImageSetConfiguration", "mirror": {"files": [{source: value}]}}
            (folder / "imageset.json").write_text(json.dumps(imageset))
            run(["rm", "-rf", "out"], folder)
            flags: Command = ["-c", "imageset.json", "--sign-key", work / "ferry.key"]
            step(f"mirror of a {source}", ["mirror", *flags, "file://out"])

        with server([sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", folder, str(port)], port):
            mirror("url", f"http://127.0.0.1:{port}/boot.iso")
        mirror("path", "boot.iso")
        key: Command = ["--key", work / "ferry.pub"]
        registry = f"docker://{inside.host}/mirror"
        step("verify", ["verify", "out", *key])
        step("import", ["import", "out", registry, *key])
        run(["rm", "-r", "out"], folder)
        step("extract from the registry", ["extract", registry, "--out", "inside", *key])
        run(["cmp", "boot.iso", "inside/boot.iso"], folder)
    report("files: one file of 5 GiB; the target is 64 MiB", samples, {name: SIZE for name, _ in samples})
