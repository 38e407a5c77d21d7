config: ../examples/rebalance-drain.yaml

tests:
  - name: a recommendation drains within budgets
    event: rebalance-recommendation
    expect: {pipeline: rebalance, steps: [cordon, {name: drain, with: {force: never}}]}

  - name: an interruption drains
    event: spot-interruption
    expect: {pipeline: spot, steps: [cordon, {name: drain, with: {force: hard-deadline}}]}
