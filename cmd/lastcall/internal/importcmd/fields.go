package importcmd

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// field is something that the old handler's templates can print.
type field struct {
	name string
	// value is a template's operand that gives the same in lastcall.
	value string
	// caveat says how the result differs.
	caveat string
}

var queueAccount = regexp.MustCompile(`/([0-9]{12})/`)

func label(key string) string { return fmt.Sprintf("(index .node.labels %q)", key) }

func byType(pairs string) string {
	words := strings.Fields(pairs)
	for i, word := range words {
		words[i] = strconv.Quote(word)
	}
	return "(get (dict " + strings.Join(words, " ") + ") .event.type)"
}

func (t *translation) fields() []field {
	const empty, unknown = `""`, "is empty: lastcall does not know it"
	// dateModify makes a time of the scope's text, so that its methods work.
	start, monitor := `(dateModify "0s" .event.noticeTime)`, `"SQS_MONITOR"`
	account := field{"AccountId", empty, unknown}
	if t.mode() == metadataMode {
		start = `(dateModify "0s" (and (eq .event.type "spot-interruption") .event.deadline | default .event.noticeTime))`
		monitor = byType(`spot-interruption SPOT_ITN_MONITOR rebalance-recommendation REBALANCE_RECOMMENDATION_MONITOR
			scheduled-maintenance SCHEDULED_EVENT_MONITOR lifecycle-terminate ASG_LIFECYCLE_MONITOR`)
	} else if match := queueAccount.FindStringSubmatch(t.text("queue-url")); match != nil {
		account = field{name: "AccountId", value: strconv.Quote(match[1])}
	}
	return []field{
		{"EventID", ".event.id", "is the provider's id for the notice, or else the run's"},
		{"Kind", byType(`spot-interruption SPOT_ITN rebalance-recommendation REBALANCE_RECOMMENDATION
			scheduled-maintenance SCHEDULED_EVENT lifecycle-terminate ASG_LIFECYCLE instance-state-change STATE_CHANGE`), ""},
		{"Monitor", monitor, ""},
		{"Description", ".event.description", "is in lastcall's words"},
		{"State", `(index .event.attributes "State")`, ""},
		{"AutoScalingGroupName", ".event.group", "is known only for the lifecycle events of a queue"},
		{"NodeName", ".node.name", ""},
		{"NodeLabels", ".node.labels", ""},
		{"Pods", "$pods", "lists the pods that the drain found, so it is empty where there is no drain"},
		{"InstanceID", ".event.instanceID", ""},
		{"ProviderID", ".node.providerID", ""},
		{"InstanceType", label("node.kubernetes.io/instance-type"), ""},
		{"IsManaged", strconv.FormatBool(t.mode() == queueMode), ""},
		{"StartTime", start, ""},
		{"EndTime", `(toDate "2 Jan 2006 15:04:05 MST" (index .event.attributes "NotAfter")).UTC`, ""},
		{"TimeUntilEvent", "(" + start + ".Sub now)", ""},
		{"IsRebalanceRecommendation", `(eq .event.type "rebalance-recommendation")`, ""},
		{"NodeProcessed", "false", ""},
		{"InProgress", "true", ""},
		account,
		{"InstanceLifeCycle", "(" + label("eks.amazonaws.com/capacityType") + " | default " + label("karpenter.sh/capacity-type") + ` | lower | replace "_" "-")`,
			"comes from the Node's capacity type label, if it has one"},
		{"LocalHostname", label("kubernetes.io/hostname"), "comes from the Node's hostname label"},
		{"LocalIP", `(index .node.annotations "alpha.kubernetes.io/provided-node-ip")`, "comes from the Node's provided-node-ip annotation, if it has one"},
		{"PublicHostname", empty, unknown},
		{"PublicIP", empty, unknown},
		{"AvailabilityZone", "(.event.zone | default " + label("topology.kubernetes.io/zone") + ")", ""},
		{"Region", "(.event.region | default " + label("topology.kubernetes.io/region") + ")", ""},
	}
}

// podNames goes through get, since a pipeline that only cordons has no drain to name.
const podNames = `{{- $pods := list }}{{ with get .steps "drain" }}{{ range .outputs.pods }}{{ $pods = append $pods .name }}{{ end }}{{ end }}` + "\n"

// bind wraps a template so that its dot has the fields that it uses.
func (r *rewriter) bind(body string) string {
	var before, entries string
	for _, f := range r.fields() {
		if !r.used[f.name] && !r.usesAll {
			continue
		}
		if entries += fmt.Sprintf("  %q %s\n", f.name, f.value); f.name == "Pods" {
			before = podNames
		}
		if f.caveat != "" {
			r.note(differs, r.setting, ".%s %s", f.name, f.caveat)
		}
	}
	if entries == "" {
		return body
	}
	if strings.TrimLeft(body, " \t\r\n") != body {
		return before + "{{- with $ := dict\n" + entries + "}}" + body + "{{ end }}"
	}
	return before + "{{- with $ := dict\n" + entries + "-}}\n" + body + "{{ end }}"
}
