"""Builds the stand-ins for PTI, Level Zero and SYCL, and a machine for them to be on."""

import functools
import os

from standins import build

FOLDER = build.BUILD / "pti"
KERNEL, COPY, FILL, PEER_COPY = 1, 8, 9, 10
PLAIN, HOST, DEVICE, SHARED = range(4)


def route(source, destination):
    return 4 * source + destination


@functools.cache
def runtime():
    """The SYCL stand-in. The others are beside it."""
    build.library("pti/libze_intel_gpu.so.1", [], ["-xc++", os.devnull])
    loader = build.library("pti/libze_loader.so.1", ["pti/level_zero.cpp"])
    pti = build.library("pti/libpti_view.so.1", ["pti/pti.cpp"], [loader])
    return build.library("pti/libxptifw.so", ["pti/sycl.cpp"], [pti, loader])


def machine(root, *vendors):
    """Makes the device files of GPUs with these PCI vendor ids below `root`, and names it."""
    for number, vendor in enumerate(vendors, 128):
        device = root / f"sys/class/drm/renderD{number}/device"
        node = root / f"dev/dri/renderD{number}"
        for folder in (device, node.parent):
            folder.mkdir(parents=True, exist_ok=True)
        with build.locked(device / "vendor"):
            if not node.exists():
                (device / "vendor").write_text(f"{vendor:#06x}\n")
                node.touch()
    return {"_OTEL_GPU_DEVICE_ROOT": str(root)}


def environment(**settings):
    folders = [str(runtime().parent), os.environ.get("LD_LIBRARY_PATH")]
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders)),
        **machine(FOLDER / "machine", 0x8086),
        **{f"STANDIN_{name.upper()}": str(int(value)) for name, value in settings.items()},
    }
