pipelines:
- concurrency:
    limit: 1
  events:
  - node-expiry
  finally:
  - include: notify
  name: node-expiry
  steps:
  - uses: cordon
  - continueOnError: true
    uses: surge
  - uses: drain
  - uses: instance.terminate
  timeout: 30m
- events:
  - node-condition
  finally:
  - include: notify
  name: node-condition
  steps:
  - uses: cordon
  - uses: drain
sources:
  nodeAge:
    nodeSelector: cloud.google.com/gke-preemptible=true
  nodeCondition:
    conditions:
    - type: KernelDeadlock
stepGroups:
  notify:
  - uses: label
    with:
      labels:
        drained: "yes"
version: 1
