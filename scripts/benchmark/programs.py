"""The programs that a benchmark runs."""

import os
import subprocess
import sys

from benchmark.upstream import SCRIPTS


def find_programs(package: str, programs: list[str]) -> None:
    """Puts `programs` on PATH, and the binaries in FERRY_BIN or else a release build of `package`."""
    script = 'source "$0" && need "$@" && echo "$PATH"'
    found = subprocess.run(["bash", "-c", script, f"{SCRIPTS}/lib/tools.sh", *programs], stdout=subprocess.PIPE)
    if found.returncode:
        sys.exit(1)
    binaries = os.environ.get("FERRY_BIN")
    if not binaries:
        subprocess.run(["cargo", "build", "--release", "--locked", "-p", package], cwd=SCRIPTS.parent, check=True)
        binaries = str(SCRIPTS.parent / os.environ.get("CARGO_TARGET_DIR", "target") / "release")
    os.environ["PATH"] = f"{os.path.abspath(binaries)}:{found.stdout.decode().strip()}"
