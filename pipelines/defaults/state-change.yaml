pipelines:
  # The instance is already stopping or terminating, with no warning. Evicting
  # its pods gets their replacements started without waiting for the Node to time out.
  - name: state-change
    events: [instance-state-change]
    timeout: 5m
    steps:
      - uses: cordon
      - uses: drain
        with: {force: any-deadline}
