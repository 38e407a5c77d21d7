tests:
  - name: a preemption drains
    event: spot-interruption
    stubs: {drain: {takes: 20s}}
    expect: {pipeline: spot, steps: [cordon, drain]}

  - name: a preemption leaves less than 30 seconds
    event: spot-interruption
    stubs: {drain: {takes: 30s}}
    expect: {outcome: timeout}

  - name: a live migration is left alone
    event: {type: scheduled-maintenance, effect: migrate}
    expect: {pipeline: none}

  - name: host maintenance that stops the machine drains
    event: {type: scheduled-maintenance, effect: terminate, deadline: 1h}
    expect: {pipeline: maintenance, startsAfter: 30m, steps: [cordon, drain]}
