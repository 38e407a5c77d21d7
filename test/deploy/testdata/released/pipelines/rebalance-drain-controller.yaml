# A controller that drains on a rebalance recommendation, once the pods have somewhere to go.
version: 1

sources:
  sqs:
    queueURL: ${QUEUE_URL}

pipelines:
  # Recommendations often come for many nodes at once, so a group drains one at
  # a time. If no room appears, nothing is evicted and the node is given back.
  - name: rebalance
    events: [rebalance-recommendation]
    timeout: 30m
    expireAfter: 1h
    concurrency: {limit: 1, per: event.group}
    steps:
      - uses: cordon
      - uses: capacity.wait
        with: {maxWait: 10m, onTimeout: fail}
      - uses: drain
        with: {force: never}

  # An interruption waits for neither a slot nor room.
  - name: spot
    events: [spot-interruption]
    steps:
      - uses: cordon
      - uses: drain
