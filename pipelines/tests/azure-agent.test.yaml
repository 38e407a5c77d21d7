tests:
  - name: an eviction drains
    event: spot-interruption
    expect: {pipeline: spot, steps: [cordon, drain]}

  - name: a Freeze is left alone
    event: {type: scheduled-maintenance, effect: migrate}
    expect: {pipeline: none}

  - name: a Reboot drains at once
    event: {type: scheduled-maintenance, effect: reboot, deadline: 15m}
    expect: {pipeline: maintenance, startsAfter: 0s, steps: [cordon, drain]}
