"""GPU kernels in OpenTelemetry traces, under the request that launched them."""

__version__ = "0.1.0"
__all__ = [
    "ChromeTraceExporter",
    "GpuInstrumentor",
    "GpuSpanProcessor",
    "Member",
    "pause",
    "resume",
    "stats",
    "step",
    "testing",
]

# Names load on first use, so that `otel-gpu run` starts its command without importing the SDK.
_HOMES = {
    "ChromeTraceExporter": "_export.chrome",
    "GpuInstrumentor": "_instrumentor",
    "GpuSpanProcessor": "_processor",
    "Member": "_step",
    "pause": "_control",
    "resume": "_control",
    "stats": "_stats",
    "step": "_step",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import testing
    from ._control import pause, resume
    from ._export.chrome import ChromeTraceExporter
    from ._instrumentor import GpuInstrumentor
    from ._processor import GpuSpanProcessor
    from ._stats import stats
    from ._step import Member, step
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'otel_gpu' has no attribute {name!r}")
        home = import_module(f".{_HOMES.get(name, name)}", __name__)
        globals()[name] = getattr(home, name) if name in _HOMES else home
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
