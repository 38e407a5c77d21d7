pipelines:
- events:
  - spot-interruption
  name: spot
  steps:
  - uses: cordon
  - continueOnError: true
    timeout: 10s
    uses: elb.deregister
    with:
      wait: false
  - uses: drain
- events:
  - rebalance-recommendation
  expireAfter: 1h
  name: rebalance
  steps:
  - uses: cordon
  - continueOnError: true
    uses: elb.deregister
  - uses: drain
    with:
      force: never
  timeout: 30m
- events:
  - scheduled-maintenance
  if: event.effect != "migrate" && event.effect != "none"
  name: maintenance
  startBefore: 30m
  steps:
  - uses: cordon
  - continueOnError: true
    uses: elb.deregister
  - uses: drain
- events:
  - lifecycle-terminate
  name: scale-in
  steps:
  - background: true
    uses: lifecycle.heartbeat
  - uses: cordon
  - continueOnError: true
    uses: elb.deregister
  - uses: drain
    with:
      force: any-deadline
  - uses: lifecycle.complete
  timeout: 1h
sources:
  imds: {}
version: 1
