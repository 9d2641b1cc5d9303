# Merged over agent.yaml, so that both backends get every trace.
exporters:
  otlp_grpc/tempo:
    endpoint: tempo:4317
    tls:
      insecure: true

service:
  pipelines:
    traces:
      exporters: [otlp_grpc, otlp_grpc/tempo]
