"""Build step: writes a C header's declarations as a Python module, for cffi's ABI mode."""

import sys
from pathlib import Path

import cffi

header, module = sys.argv[1:]
declarations = cffi.FFI()
declarations.cdef(Path(header).read_text(encoding="utf-8"))
declarations.set_source(Path(module).stem, None)
declarations.emit_python_code(module)
