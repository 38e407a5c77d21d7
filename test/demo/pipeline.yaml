sources:
  imds: {}
plugins:
  kafka: {command: ["${PLUGIN}", plugin]}
pipelines:
  - name: spot
    events: [spot-interruption]
    steps:
      - uses: cordon
      - name: handover
        uses: kafka/move-leaders
        if: node.labels[?"role"].orValue("") == "kafka"
        with: {topics: [orders, payments]}
        continueOnError: true
      - uses: drain
        with:
          waves: [{name: logs, namespaces: [logging], daemonSets: true}]
    finally:
      - uses: webhook
        with:
          url: ${CHAT_URL}
          json:
            text: "{{ .node.name }}: {{ .event.type }} {{ .run.outcome }}"
            evicted: "{{ .steps.drain.outputs.evicted }} pods"
            handover: "{{ .steps.handover.outputs.moved }} partitions"
