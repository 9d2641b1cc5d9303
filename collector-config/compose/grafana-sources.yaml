apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      exemplarTraceIdDestinations: [{name: trace_id, datasourceUid: tempo}]
  - name: Tempo
    uid: tempo
    type: tempo
    url: http://tempo:3200
