"""Uses the toy accelerator, and knows nothing of tracing."""

from otel_gpu_toy import runtime

runtime.copy(1 << 20, "h2d")
for layer in ("embed", "attend", "project"):
    runtime.launch(layer, duration_ns=2_000_000)
runtime.copy(4096, "d2h")
runtime.synchronize()
