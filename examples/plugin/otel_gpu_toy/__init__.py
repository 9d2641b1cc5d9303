"""Every traced program imports this, so it should import next to nothing itself."""

from pathlib import Path


def library_path() -> Path:
    return Path(__file__).with_name("libotel_gpu_toy.so")
