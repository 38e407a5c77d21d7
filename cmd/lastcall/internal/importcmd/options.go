package importcmd

import "github.com/lastcall-dev/lastcall/engine"

// mode is how the old handler learns of events.
type mode string

const (
	metadataMode mode = "metadata"
	queueMode    mode = "queue"
)

// option is one setting of aws-node-termination-handler, under its three names.
type option struct {
	flag, env, helm string
	kind            engine.Kind
	// fallback is the program's default.
	fallback string
	// only is the mode in which it has an effect, or empty for both.
	only mode
	// dropped says why it has no counterpart. It is empty for those that are translated.
	dropped string
}

const (
	text    = engine.KindString
	boolean = engine.KindBoolean
	number  = engine.KindInteger

	defaultTag      = "aws-node-termination-handler/managed"
	defaultHeaders  = `{"Content-type":"application/json"}`
	fromPod         = "lastcall takes this from its own pod"
	onePort         = "lastcall always serves /metrics, /healthz and /readyz, on the one port of --listen; its metrics have other names"
	noClientLimit   = "lastcall sizes its own requests to the API server"
	webhookTemplate = "webhook-template"
)

var options = []option{
	{"enable-sqs-termination-draining", "ENABLE_SQS_TERMINATION_DRAINING", "enableSqsTerminationDraining", boolean, "false", "", ""},
	{"enable-spot-interruption-draining", "ENABLE_SPOT_INTERRUPTION_DRAINING", "enableSpotInterruptionDraining", boolean, "true", metadataMode, ""},
	{"enable-scheduled-event-draining", "ENABLE_SCHEDULED_EVENT_DRAINING", "enableScheduledEventDraining", boolean, "true", metadataMode, ""},
	{"enable-asg-lifecycle-draining", "ENABLE_ASG_LIFECYCLE_DRAINING", "enableASGLifecycleDraining", boolean, "false", metadataMode, ""},
	{"enable-rebalance-monitoring", "ENABLE_REBALANCE_MONITORING", "enableRebalanceMonitoring", boolean, "false", metadataMode, ""},
	{"enable-rebalance-draining", "ENABLE_REBALANCE_DRAINING", "enableRebalanceDraining", boolean, "false", metadataMode, ""},

	{"cordon-only", "CORDON_ONLY", "cordonOnly", boolean, "false", "", ""},
	{"taint-node", "TAINT_NODE", "taintNode", boolean, "false", "", ""},
	{"taint-effect", "TAINT_EFFECT", "", text, "NoSchedule", "", ""},
	{"enable-out-of-service-taint", "ENABLE_OUT_OF_SERVICE_TAINT", "enableOutOfServiceTaint", boolean, "false", "", ""},
	{"exclude-from-load-balancers", "EXCLUDE_FROM_LOAD_BALANCERS", "excludeFromLoadBalancers", boolean, "false", "", ""},
	{"pod-termination-grace-period", "POD_TERMINATION_GRACE_PERIOD", "podTerminationGracePeriod", number, "-1", "", ""},
	{"grace-period", "GRACE_PERIOD", "gracePeriod", number, "-1", "", ""},
	{"node-termination-grace-period", "NODE_TERMINATION_GRACE_PERIOD", "nodeTerminationGracePeriod", number, "120", "", ""},
	{"emit-kubernetes-events", "EMIT_KUBERNETES_EVENTS", "emitKubernetesEvents", boolean, "false", "", ""},

	{"queue-url", "QUEUE_URL", "queueURL", text, "", queueMode, ""},
	{"check-tag-before-draining", "CHECK_TAG_BEFORE_DRAINING", "checkTagBeforeDraining", boolean, "true", queueMode, ""},
	{"check-asg-tag-before-draining", "CHECK_ASG_TAG_BEFORE_DRAINING", "checkASGTagBeforeDraining", boolean, "true", queueMode, ""},
	{"managed-tag", "MANAGED_TAG", "managedTag", text, defaultTag, queueMode, ""},
	{"managed-asg-tag", "MANAGED_ASG_TAG", "managedAsgTag", text, defaultTag, queueMode, ""},
	{"delete-sqs-msg-if-node-not-found", "DELETE_SQS_MSG_IF_NODE_NOT_FOUND", "deleteSqsMsgIfNodeNotFound", boolean, "false", queueMode, ""},
	{"workers", "WORKERS", "workers", number, "10", queueMode, ""},
	{"complete-lifecycle-action-delay-seconds", "COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", "completeLifecycleActionDelaySeconds", number, "-1", queueMode, ""},
	{"heartbeat-interval", "HEARTBEAT_INTERVAL", "heartbeatInterval", number, "-1", queueMode, ""},
	{"heartbeat-until", "HEARTBEAT_UNTIL", "heartbeatUntil", number, "-1", queueMode, ""},

	{"webhook-url", "WEBHOOK_URL", "webhookURL", text, "", "", ""},
	{"webhook-proxy", "WEBHOOK_PROXY", "webhookProxy", text, "", "", ""},
	{"webhook-headers", "WEBHOOK_HEADERS", "webhookHeaders", text, defaultHeaders, "", ""},
	{webhookTemplate, "WEBHOOK_TEMPLATE", "webhookTemplate", text, "", "", ""},
	{"webhook-template-file", "WEBHOOK_TEMPLATE_FILE", "", text, "", "", ""},

	{"dry-run", "DRY_RUN", "dryRun", boolean, "false", "", ""},
	{"json-logging", "JSON_LOGGING", "jsonLogging", boolean, "false", "", ""},
	{"log-level", "LOG_LEVEL", "logLevel", text, "info", "", ""},
	{"aws-region", "AWS_REGION", "awsRegion", text, "", queueMode, ""},
	{"aws-endpoint", "AWS_ENDPOINT", "awsEndpoint", text, "", queueMode, ""},
	{"metadata-url", "INSTANCE_METADATA_URL", "instanceMetadataURL", text, "http://169.254.169.254", metadataMode, ""},

	{"ignore-daemon-sets", "IGNORE_DAEMON_SETS", "ignoreDaemonSets", boolean, "true", "", "lastcall leaves DaemonSet pods in place and drains the rest, where the old handler refused the whole node; a wave with daemonSets: true evicts them"},
	{"delete-local-data", "DELETE_LOCAL_DATA", "deleteLocalData", boolean, "true", "", "lastcall evicts pods that have an emptyDir, where the old handler refused the whole node; name pods that must stay under the drain's skip"},
	{"kubernetes-events-extra-annotations", "KUBERNETES_EVENTS_EXTRA_ANNOTATIONS", "kubernetesEventsExtraAnnotations", text, "", "", "lastcall's Events take no annotations of yours"},
	{"use-provider-id", "USE_PROVIDER_ID", "useProviderId", boolean, "false", "", "lastcall always finds a Node by its provider ID"},
	{"use-apiserver-cache", "USE_APISERVER_CACHE", "", boolean, "false", "", "lastcall always follows a node's pods with a watch"},
	{"metadata-tries", "METADATA_TRIES", "metadataTries", number, "3", "", "lastcall never stops trying the metadata service"},
	{"sqs-msg-visibility-timeout-sec", "SQS_MSG_VISIBILITY_TIMEOUT_SEC", "sqsMsgVisibilityTimeoutSec", number, "20", "", "lastcall keeps a message hidden for as long as it needs it"},
	{"kube-api-qps", "KUBE_API_QPS", "", number, "5", "", noClientLimit},
	{"kube-api-burst", "KUBE_API_BURST", "", number, "10", "", noClientLimit},
	{"log-format-version", "LOG_FORMAT_VERSION", "logFormatVersion", number, "1", "", "lastcall's log lines have one form, of their own"},
	{"uptime-from-file", "UPTIME_FROM_FILE", "procUptimeFile", text, "/proc/uptime", "", "lastcall tells a reboot by the Node's boot ID"},
	{"enable-prometheus-server", "ENABLE_PROMETHEUS_SERVER", "enablePrometheusServer", boolean, "false", "", onePort},
	{"prometheus-server-port", "PROMETHEUS_SERVER_PORT", "prometheusServerPort", number, "9092", "", onePort},
	{"enable-probes-server", "ENABLE_PROBES_SERVER", "enableProbesServer", boolean, "false", "", onePort},
	{"probes-server-port", "PROBES_SERVER_PORT", "", number, "8080", "", onePort},
	{"probes-server-endpoint", "PROBES_SERVER_ENDPOINT", "", text, "/healthz", "", onePort},
	{"node-name", "NODE_NAME", "", text, "", "", fromPod},
	{"pod-name", "POD_NAME", "", text, "", "", fromPod},
	{"pod-namespace", "NAMESPACE", "", text, "", "", fromPod},
	{"kubernetes-service-host", "KUBERNETES_SERVICE_HOST", "", text, "", "", "lastcall reads KUBERNETES_SERVICE_HOST or KUBECONFIG from its environment"},
	{"kubernetes-service-port", "KUBERNETES_SERVICE_PORT", "", text, "", "", "lastcall reads KUBERNETES_SERVICE_PORT or KUBECONFIG from its environment"},
}

// replacedBy maps each deprecated flag to the one that overrides it.
var replacedBy = map[string]string{
	"grace-period":                  "pod-termination-grace-period",
	"managed-asg-tag":               "managed-tag",
	"check-asg-tag-before-draining": "check-tag-before-draining",
}

func byFlag(o option) string { return o.flag }
func byEnv(o option) string  { return o.env }
func byHelm(o option) string { return o.helm }

func lookup(by func(option) string, name string) (option, bool) {
	for _, o := range options {
		if name != "" && by(o) == name {
			return o, true
		}
	}
	return option{}, false
}

func names(by func(option) string) (all []string) {
	for _, o := range options {
		if by(o) != "" {
			all = append(all, by(o))
		}
	}
	return all
}
