pipelines:
- events:
  - spot-interruption
  name: batch
  nodeSelector: pool=batch
  steps:
  - uses: taint
  - uses: drain
- events:
  - spot-interruption
  finally:
  - include: notify
  name: spot
  steps:
  - uses: cordon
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
  - uses: drain
sources:
  gce: {}
stepGroups:
  notify:
  - uses: label
    with:
      labels:
        drained: "yes"
version: 1
