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
sources:
  imds: {}
stepGroups:
  notify:
  - uses: webhook
    with:
      url: ${file:/var/run/lastcall/webhook/url}
version: 1
