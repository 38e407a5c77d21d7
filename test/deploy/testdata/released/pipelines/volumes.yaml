# An agent that keeps an instance until its pods' volumes are detached, so
# that StatefulSet pods can start elsewhere at once.
version: 1

sources:
  imds: {}

pipelines:
  - name: scale-in
    events: [lifecycle-terminate]
    timeout: 1h
    steps:
      - uses: lifecycle.heartbeat
        background: true
      - uses: cordon
      - uses: drain
        with: {force: any-deadline}
      # A volume that will not detach is no reason to keep the instance.
      - uses: volumes.wait
        with: {maxWait: 2m}
        continueOnError: true
      - uses: lifecycle.complete

  - name: spot
    events: [spot-interruption]
    steps:
      - uses: cordon
      - uses: drain
