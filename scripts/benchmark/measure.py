"""Timing commands, and reporting the times."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
PROCESSES = 8  # for the tools that copy one image at a time
Command = Sequence[str | Path]


@dataclass
class Sample:
    seconds: float = 0
    peak_bytes: int = 0  # of the largest single process
    disk_bytes: int = 0
    written_bytes: int = 0  # to any file, kept or not
    stolen_share: float = 0  # of the cores' time, which a hypervisor gave to other machines


def stolen_seconds() -> float:
    """Since boot, as the mean of all cores."""
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1)


class Meter:
    """Times the commands that run in its `with` block, and a final sync."""

    def __init__(self, home: Path) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self.home, self.sample = home, Sample()

    def __enter__(self) -> "Meter":
        os.sync()
        self.start, self.stolen = time.monotonic(), stolen_seconds()
        return self

    def __exit__(self, *_: object) -> None:
        os.sync()
        self.sample.seconds = time.monotonic() - self.start
        self.sample.stolen_share = (stolen_seconds() - self.stolen) / self.sample.seconds

    def run(self, command: Command, stdin: str = "") -> str:
        # GNU time, because a child of this process would start with this process's peak.
        output = run(["time", "--format=%M %O", "--output=peak", *command], self.home, stdin)
        peak_kib, written_blocks = map(int, (self.home / "peak").read_text().split())
        self.sample.peak_bytes = max(self.sample.peak_bytes, peak_kib << 10)
        self.sample.written_bytes += written_blocks * 512
        return output

    def run_each(self, command: Command, arguments: Sequence[Command], processes: int = PROCESSES) -> None:
        words = "".join(f"{word}\0" for row in arguments for word in row)
        self.run(["xargs", "--null", f"--max-args={len(arguments[0])}", f"--max-procs={processes}", *command], words)


def run(command: Command, home: Path, stdin: str = "") -> str:
    """Runs a command with no proxy, login or cache from the user's environment."""
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home), "COSIGN_PASSWORD": "bench"}
    done = subprocess.run(command, cwd=home, env=env, input=stdin, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"bench: {' '.join(map(str, command))[:300]}: exit {done.returncode}\n{done.stderr[-3000:]}")
    return done.stdout


def warm(folder: Path) -> None:
    """Reads files into the page cache, which ferry does not leave them in."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.read(MIB):
                pass


def disk_bytes(folder: Path) -> int:
    return int(subprocess.check_output(["du", "--summarize", "--block-size=1", folder]).split()[0])


Samples = dict[tuple[str, str], list[Sample]]  # by step and tool


def record(samples: Samples, step: str, tool: str, sample: Sample) -> None:
    samples[step, tool].append(sample)
    print(f"  {step}, {tool}: {sample.seconds:.2f} s, {sample.stolen_share:.0%} of the cores stolen", file=sys.stderr)


def median_seconds(runs: list[Sample]) -> float:
    return statistics.median(run.seconds for run in runs)


def is_slow(samples: Samples, tool: str) -> bool:
    """Whether a step has taken so long that noise matters little, and a second run is not worth the wait."""
    return any(runs[0].seconds > 30 for (_, name), runs in samples.items() if name == tool)


def report(title: str, samples: Samples, input_bytes: dict[str, int]) -> None:
    print(f"\n{title}\n")
    print("| step | tool | median s | min-max s | time / ferry's | MiB/s | peak MiB, one process | disk / input |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for step in input_bytes:
        for tool, runs in ((tool, runs) for (at, tool), runs in samples.items() if at == step):
            times = [run.seconds for run in runs]
            median, ours = median_seconds(runs), median_seconds(samples[step, "ferry"])
            disk = max(run.disk_bytes for run in runs) / input_bytes[step]
            cells = [step, tool, f"{median:.2f}", f"{min(times):.2f}-{max(times):.2f}", f"{median / ours:.2f}"]
            cells += [f"{input_bytes[step] / MIB / median:.1f}", f"{max(run.peak_bytes for run in runs) / MIB:.0f}"]
            print("|", " | ".join([*cells, f"{disk:.2f}" if disk else ""]), "|", flush=True)
