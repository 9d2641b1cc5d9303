"""Packs all that the suite needs beyond PyTorch and CuPy, so that it can run without a network.

python -m gpu.kit [PYTHON_VERSION]
"""

import hashlib
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from standins import build, cupti

KIT = build.ROOT / ".gpu-kit"
STAMP = KIT / "sources.sha256"
BARE = Path(__file__).with_name("bare.cpp")


def sources_digest():
    files = [build.ROOT / "pyproject.toml", BARE]
    for folder in ("native", "otel_gpu"):
        files += sorted((build.ROOT / folder).rglob("*"))
    kept = [file for file in files if file.is_file() and "__pycache__" not in file.parts]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in kept)).hexdigest()


def is_current():
    return STAMP.exists() and STAMP.read_text() == sources_digest()


def bare_library():
    if is_current():
        return KIT / "libbare.so"
    return build.library("gpu/libbare.so", [BARE], ["-isystem", cupti.headers(), "-ldl"])


def pack(python_version=None):
    """Replaces the kit only once the new one is whole."""
    fresh = build.ROOT / "build/gpu-kit"
    shutil.rmtree(fresh, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", fresh, build.ROOT], check=True)
    wanted = [*fresh.glob("*.whl"), "pytest", "pytest-timeout"]
    target = ["--python-version", python_version] if python_version else []
    for system in ("linux", "manylinux2014", "manylinux_2_17", "manylinux_2_28"):
        target += ["--platform", f"{system}_{platform.machine()}"]
    download = [*pip, "download", "--only-binary=:all:", *target, "-d", fresh]
    subprocess.run([*download, *wanted], check=True)
    shutil.copy(bare_library(), fresh)
    (fresh / STAMP.name).write_text(sources_digest())
    shutil.rmtree(KIT, ignore_errors=True)
    fresh.rename(KIT)
    print(f"{KIT}: {sum(file.stat().st_size for file in KIT.iterdir()) / 2**20:.0f} MiB")


if __name__ == "__main__":
    pack(*sys.argv[1:])
