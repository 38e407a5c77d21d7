config: ../examples/volumes.yaml

tests:
  - name: a volume that stays attached does not keep the instance
    event: lifecycle-terminate
    stubs: {volumes.wait: {error: still attached}}
    expect:
      pipeline: scale-in
      steps: [lifecycle.heartbeat, cordon, drain, {name: volumes.wait, with: {maxWait: 2m}}, lifecycle.complete]

  - name: an interruption drains
    event: spot-interruption
    expect: {pipeline: spot, steps: [cordon, {name: drain, with: {force: hard-deadline}}]}
