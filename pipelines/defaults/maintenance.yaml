pipelines:
  # Maintenance may be weeks away, so the node works on until shortly before.
  # It is given back once it has rebooted or the maintenance is called off.
  # Pods live through a live migration or an Azure Freeze, so those are left alone.
  - name: maintenance
    events: [scheduled-maintenance]
    if: event.effect != "migrate" && event.effect != "none"
    startBefore: 30m
    steps:
      - uses: cordon
      - uses: drain
