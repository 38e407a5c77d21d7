# The cloud: aws, gke or aks. With auto, each agent finds out for itself and runs
# the default pipelines. Changing those needs one of the other presets.
preset: auto

image:
  # Required in a checkout, where `make image IMAGE=REGISTRY/lastcall PUSH=true` builds and pushes it.
  # A chart from `make release` has its own image, pinned by digest, unless repository, tag or digest is set.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  # Pins the Linux image, as sha256:HEX.
  digest: ""
  # When the kubelet pulls the image.
  pullPolicy: IfNotPresent
  # Names of the Secrets that the image is pulled with.
  pullSecrets: []

# AWS: the SQS queue that a controller reads. Setting url adds the controller.
queue:
  # The queue's URL.
  url: ""
  # A tag, as KEY or KEY=VALUE, that marks this cluster's Auto Scaling groups.
  groupTag: ""

# AWS: drain on a rebalance recommendation, not only cordon.
drainOnRebalance: false
# AWS: take the instance out of its load balancers before a default pipeline drains it.
deregisterLoadBalancers: false

# Protect pods from autoscalers, upgrades and kubectl drain. This adds the controller, and a webhook on evictions that fails open.
assistDrains: true
# Give new pods behind a Service a preStop sleep: in namespaces with the label lastcall.dev/prestop=enabled (labelled),
# in all but kube-system and this one (all), or nowhere (none). It needs assistDrains and Kubernetes 1.30.
preStop: labelled

# A run that is lastcall's own choice, such as for a recommendation or an alert, waits while this many other nodes
# are cordoned, not Ready or leaving. A count, or a share of the Nodes that is rounded up. 100% lifts the limit.
maxUnavailableNodes: 20%

# Post each default pipeline's outcome. Set one of the two.
webhook:
  # Where to post. The chart keeps it in a Secret.
  url: ""
  # A Secret of yours that has it under the key "url".
  existingSecret: ""

# Each run leaves a Termination, for `lastcall history`. The oldest go first. A limit of 0 writes none.
history:
  # How many the cluster keeps.
  limit: 1000
  # How long it keeps each.
  age: 720h

# Log what each step would do, and take none. Messages in the queue are still hidden from other readers.
dryRun: false

# As in a configuration file. The default pipelines end with the group "notify", if there is one.
stepGroups: {}
# As in a configuration file: types of event of your own, such as {gpu-fault: {effect: reboot}}.
eventTypes: {}
# As in a configuration file, plus `image`: the image that has the command's program.
plugins: {}

# Environment variables, as in a pod: for ${NAME}, OTEL_* or HTTPS_PROXY.
env: []
# Names of Secrets to mount, for ${file:/secrets/NAME/KEY}.
secrets: []
# Any other volumes and their mounts, as in a pod: for a projected token or a CA bundle.
volumes: []
# Where those volumes are mounted.
volumeMounts: []

# text or json.
logFormat: text
# debug, info, warn or error.
logLevel: info
# The port for /metrics, /healthz and /readyz. An agent on the host's network takes this port on the node.
port: 9746
# Count a pod as ready only while its sources and plugins work. A fault in one then holds up a rollout.
strictReadiness: false

# The DaemonSet, which watches each node's metadata service.
agent:
  # Install the agent. Turn it off where nodes have no metadata service.
  enabled: true
  # Settings for the preset's source, such as {imds: {spotInterval: 100ms}}, and plugins' sources.
  sources: {}
  # Your own pipelines. They come before the default ones, and replace any of the same name.
  pipelines: []
  # Add the default pipelines after your own.
  defaultPipelines: true
  # A second DaemonSet for Windows nodes, of HostProcess pods. They need containerd 1.7 or later.
  windows:
    # Install it.
    enabled: false
    # The Linux image's tag and "-windows" if empty. `make image-windows` builds it.
    tag: ""
    # The Windows account of the agent's process.
    runAsUserName: NT AUTHORITY\Local service
  # Use the host's network, since metadata services are often closed to the pod network.
  hostNetwork: true
  # The node's own resolver, since cluster DNS may leave during a drain. lastcall looks up Services through the API server.
  dnsPolicy: Default
  serviceAccount:
    # Make the service account. With false, name one of yours.
    create: true
    # The account's name. That of the workload if empty.
    name: ""
    # Annotations for the account, such as its cloud role.
    annotations: {}
  # ClusterRole rules beyond those of the built-in actions, for plugins.
  extraRules: []
  # On Kubernetes 1.30 and later, an admission policy lets an agent change only its own Node and the pods on it.
  confine: true
  # The pods' priority class.
  priorityClassName: system-node-critical
  # The container's requests and limits. Plugins count toward them.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  # Labels of the nodes that it may run on.
  nodeSelector:
    kubernetes.io/os: linux
  # The pods' tolerations.
  tolerations:
    - operator: Exists
  # By default the agent keeps off Fargate, hybrid and virtual nodes.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          # These nodes have no metadata service.
          - matchExpressions:
              - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, hybrid]}
              - {key: type, operator: NotIn, values: [virtual-kubelet]}
  # Further labels for the pods.
  podLabels: {}
  # Further annotations for the pods.
  podAnnotations: {}

# The Deployment, which watches a queue or the Nodes. It is installed when it has a source, as it does with assistDrains.
controller:
  # One replica leads, and the others stand by. Each serves the webhooks.
  replicas: 2
  # nodeAge, nodeCondition, ec2Status, http, plugins' sources, or further settings for sqs and nodeRemoval.
  sources: {}
  # Your own pipelines. They come before the default ones, and replace any of the same name.
  pipelines: []
  # Add the default pipelines after your own.
  defaultPipelines: true
  # Use the host's network, where the control plane cannot reach pods, as on EKS with an overlay network.
  hostNetwork: false
  # The pods' DNS policy.
  dnsPolicy: ClusterFirst
  serviceAccount:
    # Make the service account. With false, name one of yours.
    create: true
    # The account's name. That of the workload if empty.
    name: ""
    # For IRSA, eks.amazonaws.com/role-arn. For GKE Workload Identity, iam.gke.io/gcp-service-account.
    annotations: {}
  # ClusterRole rules beyond those of the built-in actions, for plugins.
  extraRules: []
  # The pods' priority class.
  priorityClassName: system-cluster-critical
  # The container's requests and limits. Plugins count toward them.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  # Labels of the nodes that it may run on.
  nodeSelector:
    kubernetes.io/os: linux
  # The pods' tolerations.
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
  # By default the controller prefers nodes that are not spot.
  affinity:
    nodeAffinity:
      # Rather on a machine that will stay.
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
              - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
              - {key: cloud.google.com/gke-spot, operator: DoesNotExist}
              - {key: cloud.google.com/gke-preemptible, operator: DoesNotExist}
              - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
  # Further labels for the pods.
  podLabels: {}
  # Further annotations for the pods.
  podAnnotations: {}

monitoring:
  # A PodMonitor for the Prometheus Operator.
  podMonitor: false
  # A PrometheusRule with the rules in alerts.yaml. It needs podMonitor.
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # The controller works out lastcall_workloads_at_risk, as `lastcall risk` would. It lists every pod for that.
  risk:
    # Export the metric.
    enabled: false
    # How often it is worked out.
    interval: 10m
    # The type of event that it is for.
    event: spot-interruption
    # The nodes that may be lost, such as karpenter.sh/capacity-type=spot. All if empty.
    nodeSelector: ""
  # Labels by which your Prometheus and Grafana select the PodMonitor, the rules and the dashboard.
  labels: {}
