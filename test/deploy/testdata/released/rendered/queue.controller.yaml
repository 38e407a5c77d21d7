pipelines:
- events:
  - spot-interruption
  finally:
  - include: notify
  name: spot
  steps:
  - uses: cordon
  - continueOnError: true
    timeout: 10s
    uses: elb.deregister
    with:
      wait: false
  - uses: drain
- concurrency:
    limit: 1
    per: event.group
  events:
  - rebalance-recommendation
  expireAfter: 1h
  finally:
  - include: notify
  name: rebalance
  steps:
  - uses: cordon
  - uses: capacity.wait
    with:
      maxWait: 10m
      onTimeout: fail
  - continueOnError: true
    uses: elb.deregister
  - uses: drain
    with:
      force: never
  timeout: 30m
- events:
  - scheduled-maintenance
  finally:
  - include: notify
  if: event.effect != "migrate" && event.effect != "none"
  name: maintenance
  startBefore: 30m
  steps:
  - uses: cordon
  - continueOnError: true
    uses: elb.deregister
  - uses: drain
- concurrency:
    limit: 2
    per: event.group
  events:
  - lifecycle-terminate
  finally:
  - include: notify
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
- events:
  - lifecycle-launch
  name: launch
  steps:
  - uses: node.ready
  - uses: lifecycle.complete
- events:
  - instance-state-change
  finally:
  - include: notify
  name: state-change
  steps:
  - uses: cordon
  - continueOnError: true
    timeout: 10s
    uses: elb.deregister
    with:
      wait: false
  - uses: drain
    with:
      force: any-deadline
  timeout: 5m
sources:
  sqs:
    groupTag: prod
    queueURL: https://sqs.eu-west-1.amazonaws.com/123456789012/lastcall
stepGroups:
  notify:
  - uses: webhook
    with:
      url: ${file:/var/run/lastcall/webhook/url}
version: 1
