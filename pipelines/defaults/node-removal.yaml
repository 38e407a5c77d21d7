pipelines:
  # An autoscaler, an upgrade or kubectl drain evicts the pods. Each eviction
  # waits until its pod has handed over and left its Services.
  - name: assist
    events: [node-removal]
    timeout: 24h
    steps:
      - uses: drain.assist
