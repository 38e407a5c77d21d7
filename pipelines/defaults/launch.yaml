pipelines:
  # A new instance counts as in service only once its Node is Ready, so an
  # instance refresh does not run ahead of the cluster. The sqs source needs groupTag for this.
  - name: launch
    events: [lifecycle-launch]
    steps:
      - uses: node.ready
      - uses: lifecycle.complete
