"""The review of a transfer in which every package changes."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from benchmark.measure import Meter, Samples, disk_bytes, record, report, run
from benchmark.upstream import SCRIPTS, Workload, empty_registry

PACKAGES = 204  # a few are not usable


def add_bundles(work: Path, from_last: int) -> None:
    """One version of each operator with a history. They repeat under other names until there are enough."""
    operators = sorted((work / "histories").iterdir())
    for number, operator in zip(range(PACKAGES), itertools.cycle(operators)):
        versions = sorted(operator.iterdir(), key=lambda it: [int(part) for part in re.findall(r"\d+", it.name)])
        copy = work / f"review/{number}/{from_last}"
        shutil.copytree(versions[-from_last], copy)
        annotations = copy / "metadata/annotations.yaml"
        annotations.write_text(re.sub(r"(package\.v1:).*", rf"\1 {operator.name}-{number}", annotations.read_text()))


def review(repeats: int, work: Path) -> None:
    run(["tar", "--no-same-owner", "-xJf", Path(os.environ["FERRY_CORPUS"], "histories.tar.xz").resolve()], work)
    with empty_registry(work, Workload(None, 1, 0)) as upstream:
        for name, from_last, since in [("old", 2, list[str]()), ("new", 1, ["--since", "old"])]:
            add_bundles(work, from_last)
            flags = [f"--registry={upstream.direct}", f"--out={work}", "--image-kib=1"]
            subprocess.run([SCRIPTS / "seed-registry", work / "review", *flags], check=True, stdout=sys.stderr)
            run(["ferry", "mirror", "-c", "imageset.yaml", "--declared-only", *since, f"file://{name}"], work)
    samples: Samples = defaultdict(list)
    for _ in range(repeats):
        with Meter(work) as meter:
            packages = json.loads(meter.run(["ferry", "diff", "old", "new", "--json"]))["packages"]
        record(samples, "diff", "ferry", meter.sample)
    changed = sum(bool(it["from"] and it["to"]) for it in packages)
    title = f"review: {changed} changed packages; the target is 10 s and 256 MiB"
    report(title, samples, {"diff": disk_bytes(work / "new")})
