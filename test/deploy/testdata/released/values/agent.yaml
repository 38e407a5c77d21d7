preset: aws
drainOnRebalance: true
deregisterLoadBalancers: true
