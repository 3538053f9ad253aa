"""Layers of real software for the workload `patches`: pairs of consecutive releases, through four compressors."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

from benchmark.measure import MIB, run

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ferry/bench-patches")
AGES = ("old", "new")

# The package on conda-forge, its old and new build, and the files that the layer holds.
CONDA = {
    "kube-scheduler": ("kubernetes-server", "1.32.2=h6d84b8b_0", "1.32.3=h6d84b8b_0", "bin/kube-scheduler"),
    "helm": ("kubernetes-helm", "4.1.0=h519d9b9_0", "4.1.1=h519d9b9_0", "bin/helm"),
    "postgresql": ("postgresql", "17.9=h555ee5c_0", "17.10=he06dc6e_0", "**/*"),
    "python": ("python", "3.12.14=h5f976f7_3_cpython", "3.12.15=h5f976f7_0_cpython", "**/*"),
    "java": ("openjdk", "25.0.1=h5755bd7_0", "25.0.2=ha668962_0", "**/*"),
}
# conda's own metadata, and what a JDK has beyond a runtime.
LEFT_OUT = ("info/", "lib/jvm/jmods/", "lib/jvm/lib/src.zip")

# Debian 12's required packages, with OpenSSL: a point release, then its security updates.
DEBIAN_UPDATED = {
    "apt libapt-pkg6.0": ("2.6.1", "2.6.2"),
    "bsdutils": ("1:2.38.1-5+deb12u3", "1:2.38.1-5+deb12u4"),
    "ca-certificates": ("20230311+deb12u1", "20250419~deb12u2"),
    "libblkid1 libmount1 libsmartcols1 libuuid1 mount util-linux": ("2.38.1-5+deb12u3", "2.38.1-5+deb12u4"),
    "libc-bin libc6": ("2.36-9+deb12u14", "2.36-9+deb12u15"),
    "liblzma5": ("5.4.1-1+deb12u1", "5.4.1-1+deb12u2"),
    "libpam-modules libpam-modules-bin libpam-runtime libpam0g": ("1.5.2-6+deb12u2", "1.5.2-6+deb12u3"),
    "libpcre2-8-0": ("10.42-1", "10.42-1+deb12u2"),
    "libssl3 openssl": ("3.0.20-1~deb12u2", "3.0.22-1~deb12u2"),
    "libzstd1": ("1.5.4+dfsg2-5", "1.5.4+dfsg2-5+deb12u1"),
    "login passwd": ("1:4.13+dfsg1-1+deb12u2", "1:4.13.1+dfsg1-0+deb12u1"),
    "perl-base": ("5.36.0-7+deb12u3", "5.36.0-7+deb12u4"),
    "tzdata": ("2026b-0+deb12u1", "2026f-0+deb12u1"),
    "zlib1g": ("1:1.2.13.dfsg-1", "1:1.2.13.dfsg-1+deb12u1"),
}
DEBIAN_UNCHANGED = """
    adduser base-files base-passwd bash coreutils dash debconf debian-archive-keyring debianutils diffutils dpkg
    e2fsprogs findutils gcc-12-base gpgv grep gzip hostname init-system-helpers libacl1 libattr1 libaudit1 libbz2-1.0
    libcap-ng0 libcap2 libcom-err2 libcrypt1 libdb5.3 libdebconfclient0 libext2fs2 libffi8 libgcc-s1 libgcrypt20
    libgmp10 libgnutls30 libgpg-error0 libhogweed6 libidn2-0 liblz4-1 libmd0 libnettle8 libp11-kit0 libseccomp2
    libselinux1 libsemanage2 libsepol2 libss2 libstdc++6 libsystemd0 libtasn1-6 libtinfo6 libudev1 libunistring2
    libxxhash0 logsave mawk ncurses-base ncurses-bin sed sysvinit-utils tar
"""

PAIRS = [*CONDA, "debian"]
GIANT = "giant"

GO_GZIP = """package main

import ("compress/gzip"; "io"; "log"; "os")

func main() {
    packer := gzip.NewWriter(os.Stdout)
    if _, err := io.Copy(packer, os.Stdin); err != nil { log.Fatal(err) }
    if err := packer.Close(); err != nil { log.Fatal(err) }
}
"""


@contextmanager
def scratch() -> Iterator[Path]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        yield Path(name)


def cached(name: str, make: Callable[[Path], Path]) -> Path:
    """`make` gets an empty folder, and returns its file."""
    if not (CACHE / name).exists():
        print(f"  preparing {name}", file=sys.stderr)
        with scratch() as folder:
            make(folder).rename(CACHE / name)
    return CACHE / name


def pack(root: Path, pattern: str, out: Path) -> Path:
    """In the order of names and with the publisher's times, as an image builder writes a layer."""
    with tarfile.open(out, "w", format=tarfile.GNU_FORMAT) as layer:
        for path in sorted(root.glob(pattern)):
            member = layer.gettarinfo(path, str(path.relative_to(root)))
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            if member.name.startswith(LEFT_OUT) or member.isdir():
                continue
            if member.isfile():
                with path.open("rb") as content:
                    layer.addfile(member, content)
            else:
                member.mtime = 0  # unpacking gives a link the present time
                layer.addfile(member)
    return out


def conda_tar(pair: str, age: int, folder: Path) -> Path:
    package, *builds, pattern = CONDA[pair]
    conda = shutil.which("micromamba") or shutil.which("mamba") or "conda"
    flags = ["--yes", "--quiet", "--no-deps", "--download-only", "--override-channels", "--channel=conda-forge"]
    env = {**os.environ, "CONDA_PKGS_DIRS": str(folder / "packages")}
    command = [conda, "create", f"--prefix={folder}/env", *flags, f"{package}={builds[age]}"]
    subprocess.run(command, env=env, check=True, stdout=sys.stderr)
    unpacked = next(folder.glob(f"packages/**/{package}-[0-9]*/info/index.json")).parents[1]
    return pack(unpacked, pattern, folder / "layer")


def debian_tar(age: int, folder: Path) -> Path:
    pinned = [f"{name}={versions[age]}" for names, versions in DEBIAN_UPDATED.items() for name in names.split()]
    download = ["apt-get", "download", *pinned, *DEBIAN_UNCHANGED.split()]
    subprocess.run(download, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    for package in sorted(folder.glob("*.deb")):
        run(["dpkg-deb", "--extract", package, "root"], folder)
    return pack(folder / "root", "**/*", folder / "layer")


def giant_tar(age: str, folder: Path) -> Path:
    """Over 2 GiB: the other tars, several times. Each copy has its bytes mapped, so that it matches no other copy."""
    with tarfile.open(folder / "layer", "w") as layer:
        for copy in range(-(-2048 * MIB // sum(tar(pair, "new").stat().st_size for pair in PAIRS))):
            for pair in PAIRS:
                content = tar(pair, age).read_bytes().translate(bytes((byte + copy) % 256 for byte in range(256)))
                member = tarfile.TarInfo(f"{copy}/{pair}")
                member.size = len(content)
                layer.addfile(member, BytesIO(content))
    return folder / "layer"


def tar(pair: str, age: str) -> Path:
    def make(folder: Path) -> Path:
        if pair == GIANT:
            return giant_tar(age, folder)
        return conda_tar(pair, AGES.index(age), folder) if pair in CONDA else debian_tar(AGES.index(age), folder)

    return cached(f"{pair}-{age}.tar", make)


def with_zlib(source: Path, folder: Path) -> Path:
    packer = zlib.compressobj(wbits=31)
    with source.open("rb") as plain, (folder / "layer").open("wb") as out:
        while chunk := plain.read(MIB):
            out.write(packer.compress(chunk))
        out.write(packer.flush())
    return folder / "layer"


def build_go_gzip(folder: Path) -> Path:
    (folder / "main.go").write_text(GO_GZIP)
    run(["env", "GOTOOLCHAIN=local", "GOPROXY=off", "CGO_ENABLED=0", "go", "build", "-o", "gzip", "main.go"], folder)
    return folder / "gzip"


def with_go(source: Path, folder: Path) -> Path:
    with source.open("rb") as plain, (folder / "layer").open("wb") as out:
        subprocess.run([cached("go-gzip", build_go_gzip)], stdin=plain, stdout=out, check=True)
    return folder / "layer"


def with_crane(source: Path, folder: Path) -> Path:
    run(["crane", "append", "--new_layer", source, "--new_tag", "localhost/layer", "--output", "image.tar"], folder)
    run(["tar", "--no-same-owner", "-xf", "image.tar"], folder)
    return folder / str(json.loads((folder / "manifest.json").read_text())[0]["Layers"][0])


def with_skopeo(source: Path, folder: Path) -> Path:
    run(["skopeo", "--insecure-policy", "copy", f"tarball:{source}", "oci:image:1"], folder)
    return max((folder / "image/blobs/sha256").iterdir(), key=lambda blob: blob.stat().st_size)


COMPRESSORS = {"zlib": with_zlib, "go": with_go, "crane": with_crane, "skopeo": with_skopeo}


def layer(pair: str, age: str, compressor: str) -> Path:
    return cached(f"{pair}-{age}.{compressor}.gz", lambda folder: COMPRESSORS[compressor](tar(pair, age), folder))
