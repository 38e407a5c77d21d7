preset: aws
queue: {url: "https://sqs.eu-west-1.amazonaws.com/123456789012/lastcall", groupTag: prod}
drainOnRebalance: true
deregisterLoadBalancers: true
webhook: {existingSecret: chat}
