# What each built-in action asks of the API server, as RESOURCE[.GROUP][/SUBRESOURCE]: VERBS.
# A role's ClusterRole is `always` and the entries of the actions that its pipelines use.
always:
  nodes: [get, list, watch, patch]
  events: [create]

actions:
  azure.approve: {}
  capacity.wait: # and a Role where its placeholders go
    pods: [list]
    persistentvolumeclaims: [get]
  cordon: {}
  drain: # and deleting pods, unless force is never
    pods: [get, list, watch]
    pods/eviction: [create]
    pods/status: [patch]
    poddisruptionbudgets.policy: [get, list, watch]
    poddisruptionbudgets.policy/status: [patch]
    services: [get]
    endpointslices.discovery.k8s.io: [list, watch]
  elb.deregister: {} # and listing pods, with podIPs
  instance.terminate: {}
  label: {}
  lifecycle.complete: {}
  lifecycle.heartbeat: {}
  node.delete:
    nodes: [delete]
  node.ready: {}
  surge: # OwnerReferencesPermissionEnforcement lets only those who may delete a pod change its owners
    pods: [list, watch, patch, delete]
    pods/eviction: [create]
    persistentvolumeclaims: [get]
    replicasets.apps: [get]
    deployments.apps: [get, list, watch]
    poddisruptionbudgets.policy: [list]
  taint: {}
  volumes.wait:
    pods: [list, watch]
    persistentvolumeclaims: [get]
    volumeattachments.storage.k8s.io: [list, watch]
  wait: {}
  webhook: {}
