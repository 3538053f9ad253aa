"""The goals for transfers, each beside what this run measured. A row appears when its workloads have run."""

import operator
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from benchmark.measure import MIB, Samples, median_seconds

COMPARE = {"at most": operator.le, "under": operator.lt, "at least": operator.ge, "over": operator.gt}
Row = tuple[str, float, str, float]  # what, its value, a key of COMPARE, and the bound


@dataclass
class Result:
    samples: Samples
    input_bytes: int

    def seconds(self, step: str, tool: str = "ferry") -> float:
        return median_seconds(self.samples[step, tool])

    def peak_mib(self) -> float:
        return max(run.peak_bytes for (_, tool), runs in self.samples.items() if tool == "ferry" for run in runs) / MIB

    def lead(self, step: str) -> list[float]:
        """The best peer's time over ferry's, if any peer ran."""
        peers = [tool for at, tool in self.samples if at == step and tool not in ("ferry", "floor")]
        return sorted(self.seconds(step, peer) / self.seconds(step) for peer in peers)[:1]


def sha256_bytes_a_second() -> float:
    cores = str(len(os.sched_getaffinity(0)))
    command = ["openssl", "speed", "-seconds", "2", "-bytes", "16384", "-multi", cores, "sha256"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(output.split()[-1].removesuffix("k")) * 1000


def bulk(result: Result) -> Iterator[Row]:
    for step in ("mirror", "import"):
        if (step, "floor") in result.samples:
            yield (
                f"bulk {step}: time / the floor's",
                result.seconds(step) / result.seconds(step, "floor"),
                "at most",
                1.15,
            )
    for lead in result.lead("mirror"):
        yield "bulk mirror: the best peer's time / ferry's", lead, "over", 1
    rate = result.input_bytes / result.seconds("verify")
    yield "bulk verify: rate / SHA-256's on all cores", rate / sha256_bytes_a_second(), "at least", 0.75
    disk = max(run.disk_bytes for run in result.samples["mirror", "ferry"])
    yield "bulk mirror: disk / unique blobs", disk / result.input_bytes, "at most", 1.01
    written = max(run.written_bytes for run in result.samples["import", "ferry"])
    yield "bulk import: MiB written to local disk", written / MIB, "under", 1
    yield "bulk: peak MiB", result.peak_mib(), "under", 64


def rows(results: dict[str, list[Result]]) -> Iterator[Row]:
    for result in results.get("bulk", []):
        yield from bulk(result)
    for result in results.get("small", []):
        for step in ("mirror", "import"):
            for lead in result.lead(step):
                yield f"small {step}: the best peer's time / ferry's", lead, "at least", 5
    for result in results.get("giant", []):
        yield "one layer over 8 GiB: peak MiB", result.peak_mib(), "under", 64
    if "many" in results:
        fewer, more = results["many"]
        yield "20,000 images: peak MiB", more.peak_mib(), "under", 256
        for step in ("mirror", "verify", "import"):
            yield f"ten times the images: {step}'s time", more.seconds(step) / fewer.seconds(step), "at most", 11


def report_targets(results: dict[str, list[Result]]) -> None:
    if results:
        print("\ntargets\n\n| measure | measured | target | met |\n|---|--:|---|---|")
    for what, value, relation, bound in rows(results):
        print(f"| {what} | {value:.2f} | {relation} {bound} | {'yes' if COMPARE[relation](value, bound) else 'no'} |")
