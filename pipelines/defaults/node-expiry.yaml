pipelines:
  # Old nodes are replaced one at a time. A Deployment that would be left with
  # no ready pod gets its replacement first.
  - name: node-expiry
    events: [node-expiry]
    timeout: 30m
    concurrency: {limit: 1}
    steps:
      - uses: cordon
      - uses: surge
        continueOnError: true
      - uses: drain
      - uses: instance.terminate
