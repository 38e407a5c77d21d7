config: ../examples/out-of-service.yaml

tests:
  - name: a machine that is off gets the taint
    event: {type: instance-state-change, attributes: {state: stopped}}
    expect:
      pipeline: powered-off
      steps:
        - name: taint
          with: {key: node.kubernetes.io/out-of-service, effect: NoExecute}

  - name: a machine that still runs does not
    event: {type: instance-state-change, attributes: {state: shutting-down}}
    expect: {pipeline: state-change, steps: [cordon, drain]}
