"""The parts of tests/replay. They use the standard library alone, apart from `program`.

Each vendor has a module here with `prepare(recording) -> Player`. It builds its stand-in, and may
change the recording first: the file that the player loads is written afterwards.
"""

from dataclasses import dataclass, field
from pathlib import Path

VENDORS = ("cupti", "rocprofiler", "roctracer", "pti")


@dataclass
class Player:
    # Loaded with RTLD_GLOBAL once tracing has begun. It exports `standin_replay` (recording.h).
    library: Path
    environment: dict = field(default_factory=dict)
