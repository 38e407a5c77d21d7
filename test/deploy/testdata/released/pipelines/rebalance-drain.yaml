# An agent that drains on a rebalance recommendation, not only cordons.
version: 1

sources:
  imds: {}

pipelines:
  # Nothing forces the machine away yet, so no budget is overridden. If an
  # interruption follows, the spot pipeline takes over with its own deadline.
  - name: rebalance
    events: [rebalance-recommendation]
    timeout: 30m
    expireAfter: 1h
    steps:
      - uses: cordon
      - uses: drain
        with: {force: never}

  - name: spot
    events: [spot-interruption]
    steps:
      - uses: cordon
      - uses: drain
