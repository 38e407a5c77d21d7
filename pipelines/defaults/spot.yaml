pipelines:
  # The machine goes in two minutes on AWS, and in 30 seconds on GCE and Azure.
  # A pod that its budget holds back is deleted in time for its grace period.
  - name: spot
    events: [spot-interruption]
    steps:
      - uses: cordon
      - uses: drain
