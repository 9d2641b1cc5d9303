apiVersion: 1
providers:
  - name: otel-gpu
    options:
      path: /dashboards
