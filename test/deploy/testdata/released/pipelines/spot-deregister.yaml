# A controller that takes an instance out of its load balancers before its pods stop.
version: 1

sources:
  sqs:
    queueURL: ${QUEUE_URL}

pipelines:
  # Two minutes are too few to wait for connections to drain, and a load
  # balancer that cannot be reached must not keep the pods from leaving.
  - name: spot
    events: [spot-interruption]
    steps:
      - uses: cordon
      - uses: elb.deregister
        with: {wait: false}
        timeout: 10s
        continueOnError: true
      - uses: drain

  # A hook holds the instance, so here the connections can finish first.
  - name: scale-in
    events: [lifecycle-terminate]
    timeout: 1h
    concurrency: {limit: 2, per: event.group}
    steps:
      - uses: lifecycle.heartbeat
        background: true
      - uses: cordon
      - uses: elb.deregister
      - uses: drain
        with: {force: any-deadline}
      - uses: lifecycle.complete
