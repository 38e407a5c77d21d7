# Values for the lastcall chart.
preset: aws
plugins:
  valkey:
    image: REGISTRY/lastcall-valkey:1
    command: [/valkey]
agent:
  pipelines:
    - name: spot
      events: [spot-interruption]
      steps:
        - uses: cordon
        - uses: drain
          with:
            eachPod:
              - namespaces: [valkey]
                selector: app=valkey
                steps:
                  - uses: valkey/failover
