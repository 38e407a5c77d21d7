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
  - name: spot
    events: [spot-interruption]
    steps:
      - include: empty
    finally:
      - include: report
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
