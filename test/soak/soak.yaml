sources:
  sqs: {queueURL: "${QUEUE_URL}", groupTag: soak}
plugins:
  soak: {command: ["${PLUGIN}", plugin]}
stepGroups:
  empty:
    - uses: cordon
    - {name: work, uses: soak/work, continueOnError: false, timeout: 1m}
    - uses: drain
  report:
    - uses: webhook
      timeout: 1m
      with:
        url: ${WEBHOOK_URL}
        json:
          instance: "{{ .event.instanceID }}"
          type: "{{ .event.type }}"
          node: "{{ .node.name }}"
          run: "{{ .run.id }}"
          outcome: "{{ .run.outcome }}"
          worked: "{{ .steps.work.outputs.instance }}"
pipelines:
  - name: ${SPOT_PIPELINE}
    events: [spot-interruption]
    steps:
      - include: empty
    finally:
      - include: report
  - name: maintenance
    events: ["${MAINTENANCE_EVENT}"]
    startBefore: ${START_BEFORE}
    steps:
      - include: empty
  - name: off
    events: [instance-state-change]
    if: event.attributes[?"state"].orValue("") == "stopped"
    steps:
      - include: empty
  - name: scale-in
    events: [lifecycle-terminate]
    timeout: 10m
    concurrency: {limit: "${LIMIT}", per: event.group}
    steps:
      - {uses: lifecycle.heartbeat, background: true}
      - include: empty
      - uses: lifecycle.complete
    finally:
      - include: report
