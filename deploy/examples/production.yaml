# Values for an EKS cluster with spot and on-demand nodes in Auto Scaling groups.
#
# Make the queue, the hooks and the IAM role first (docs/aws.md), and a Secret
# named lastcall-notify with the keys chat-url and pager-key. Then change what is
# marked, and check the result:
#
#   lastcall validate --strict production.yaml
#   lastcall test production.test.yaml
preset: aws
image:
  repository: REGISTRY/lastcall # change
queue:
  url: https://sqs.eu-west-1.amazonaws.com/123456789012/lastcall # change
  groupTag: kubernetes.io/cluster/prod # change

# A workload asks for its own handover, with an annotation on its pods:
#   lastcall.dev/handover: "http://:8080/leaving"
# Every drain below calls it, and waits for it before the pod's SIGTERM.

secrets: [lastcall-notify]
env:
  - {name: CLUSTER, value: prod} # change

stepGroups:
  # The default pipelines end with the group of this name.
  notify:
    - name: chat
      uses: webhook
      with:
        url: ${file:/secrets/lastcall-notify/chat-url}
        json:
          text: "${CLUSTER}: {{ .event.type }} on {{ .node.name }} ended in {{ .run.outcome }}"
  # Somebody is woken only if a workload felt it.
  page:
    - name: page
      uses: webhook
      if: >-
        !event.drill && (size(run.harm) > 0 || run.outcome in ["failure", "timeout", "lost"])
      with:
        url: https://pager.example.com/v2/enqueue # change
        json:
          routing_key: ${file:/secrets/lastcall-notify/pager-key}
          event_action: trigger
          dedup_key: "{{ .run.id }}"
          payload:
            summary: "${CLUSTER}: {{ .event.type }} on {{ .node.name }} hurt a workload"
            source: "{{ .node.name }}"
            severity: error
            custom_details:
              harm: {$cel: run.harm}

# The agent hears of a spot notice first, and needs no cloud permissions for it.
agent:
  pipelines:
    - &spot
      name: spot
      events: [spot-interruption]
      steps:
        - uses: cordon
        - uses: drain
      finally:
        - include: notify
        - include: page

controller:
  serviceAccount:
    annotations:
      eks.amazonaws.com/role-arn: arn:aws:iam::123456789012:role/lastcall # change
  pipelines:
    # For a node whose agent is not running.
    - *spot

    - name: scale-in
      events: [lifecycle-terminate]
      timeout: 1h
      concurrency: {limit: 2, per: event.group}
      steps:
        - uses: lifecycle.heartbeat
          background: true
        - uses: cordon
        - uses: drain
          with: {force: any-deadline}
        - uses: volumes.wait
          with: {maxWait: 2m}
          continueOnError: true
        - uses: lifecycle.complete
      finally:
        - include: notify
        - include: page

    - name: maintenance
      events: [scheduled-maintenance]
      if: event.effect != "migrate" && event.effect != "none"
      allowedHours: ["22:00-06:00"]
      timeZone: Europe/Berlin # change
      # If no night comes in time.
      startBefore: 2h
      timeout: 30m
      concurrency: {limit: 1, until: finished}
      steps:
        - uses: cordon
        - uses: surge
          continueOnError: true
        - uses: drain
      finally:
        - include: notify
        - include: page

monitoring:
  # Add podMonitor, alerts and dashboard if you run the Prometheus Operator.
  risk:
    enabled: true
    nodeSelector: eks.amazonaws.com/capacityType=SPOT
