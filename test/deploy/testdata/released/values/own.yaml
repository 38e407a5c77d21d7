preset: gke
stepGroups:
  notify: [{uses: label, with: {labels: {drained: "yes"}}}]
agent:
  pipelines:
    - {name: batch, events: [spot-interruption], nodeSelector: pool=batch, steps: [{uses: taint}, {uses: drain}]}
controller:
  sources:
    nodeAge: {nodeSelector: cloud.google.com/gke-preemptible=true}
    nodeCondition: {conditions: [{type: KernelDeadlock}]}
