# Jaeger v2 with traces in memory, for one machine or a trial:
#   jaeger --config jaeger.yaml
# It takes OTLP on ports 4317 and 4318 and shows traces on 16686, on loopback unless LISTEN_HOST is set.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:4318

extensions:
  jaeger_storage:
    backends:
      traces:
        memory:
          max_traces: 20000
  jaeger_query:
    storage:
      traces: traces
    # A kernel starts after its launch has returned. That is its queue delay, not clock skew.
    max_clock_skew_adjust: 0s
    http:
      endpoint: ${env:LISTEN_HOST:-127.0.0.1}:16686
    grpc:
      endpoint: ${env:LISTEN_HOST:-127.0.0.1}:16685

exporters:
  jaeger_storage_exporter:
    trace_storage: traces

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:LISTEN_HOST:-127.0.0.1}
                port: 8888
