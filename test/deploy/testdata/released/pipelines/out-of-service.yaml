# A controller that frees the pods and volumes of an instance that is off.
version: 1

sources:
  sqs:
    queueURL: ${QUEUE_URL}

pipelines:
  # With the out-of-service taint, Kubernetes deletes the node's pods and
  # detaches their volumes at once. On a machine that still runs, that can
  # corrupt data, so the taint waits for the cloud's word that it is off.
  # It is removed if the instance starts again.
  - name: powered-off
    events: [instance-state-change]
    if: event.attributes[?"state"].orValue("") in ["stopped", "terminated"]
    steps:
      - uses: taint
        with:
          key: node.kubernetes.io/out-of-service
          value: nodeshutdown
          effect: NoExecute

  # While the instance is still shutting down, its pods are only evicted.
  - name: state-change
    events: [instance-state-change]
    timeout: 5m
    steps:
      - uses: cordon
      - uses: drain
        with: {force: any-deadline}
