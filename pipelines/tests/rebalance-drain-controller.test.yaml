config: ../examples/rebalance-drain-controller.yaml

tests:
  - name: a recommendation drains once there is room
    event: rebalance-recommendation
    stubs: {capacity.wait: {takes: 3m}}
    expect: {pipeline: rebalance, steps: [cordon, capacity.wait, {name: drain, with: {force: never}}]}

  - name: with no room nothing is evicted
    event: rebalance-recommendation
    stubs: {capacity.wait: {takes: 10m, error: no room}}
    expect: {steps: [cordon, capacity.wait], outcome: failure}

  - name: an interruption drains
    event: spot-interruption
    expect: {pipeline: spot, steps: [cordon, {name: drain, with: {force: hard-deadline}}]}
