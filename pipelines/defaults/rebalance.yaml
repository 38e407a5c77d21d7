pipelines:
  # An interruption has become likely, but may never come. New pods keep off
  # the node, and it is given back if nothing follows.
  - name: rebalance
    events: [rebalance-recommendation]
    expireAfter: 30m
    steps:
      - uses: cordon
