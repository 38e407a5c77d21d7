config: ../examples/maintenance-at-night.yaml

tests:
  - name: maintenance in the afternoon is prepared the night before
    now: 2030-06-03T12:00:00+02:00
    event: {type: scheduled-maintenance, deadline: 74h}
    expect: {pipeline: maintenance, startsAt: 2030-06-05T22:00:00+02:00, steps: [cordon, drain]}

  - name: with no night in between it starts two hours ahead
    now: 2030-06-03T08:00:00+02:00
    event: {type: scheduled-maintenance, deadline: 9h}
    expect: {startsAt: 2030-06-03T15:00:00+02:00}
