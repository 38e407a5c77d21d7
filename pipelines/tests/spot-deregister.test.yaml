config: ../examples/spot-deregister.yaml

tests:
  - name: a load balancer that does not answer cannot stop a spot drain
    event: spot-interruption
    stubs: {elb.deregister: {takes: 1h}}
    expect:
      pipeline: spot
      steps: [cordon, {name: elb.deregister, outcome: timeout, with: {wait: false}}, drain]

  - name: scale-in waits for connections
    event: lifecycle-terminate
    stubs: {elb.deregister: {takes: 5m}}
    expect:
      pipeline: scale-in
      steps: [lifecycle.heartbeat, cordon, {name: elb.deregister, outcome: success}, drain, lifecycle.complete]
