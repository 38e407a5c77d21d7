# With no pipelines of its own, this gets the default ones.
sources:
  sqs: {queueURL: "https://sqs.eu-west-1.amazonaws.com/123456789012/lastcall", groupTag: lastcall.dev/managed}
  nodeRemoval: {}
  nodeAge: {nodeSelector: pool=preemptible}
  nodeCondition:
    conditions: [{type: KernelDeadlock, status: "True"}]
