package doctorcmd

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// grants maps a resource, as RESOURCE[.GROUP][/SUBRESOURCE], to its verbs.
type grants map[string][]string

var everyHandler = grants{"nodes": {"get", "list", "watch", "patch"}, "events": {"create"}}

// actionGrants are what actions need across the cluster, whatever their settings.
var actionGrants = map[string]grants{
	"capacity.wait": {"pods": {"list"}, "persistentvolumeclaims": {"get"}},
	"drain": {
		"pods": {"get", "list", "watch"}, "pods/eviction": {"create"}, "pods/status": {"patch"},
		"poddisruptionbudgets.policy": {"get", "list", "watch"}, "poddisruptionbudgets.policy/status": {"patch"},
		"services": {"get"}, "endpointslices.discovery.k8s.io": {"list", "watch"},
	},
	"node.delete": {"nodes": {"delete"}},
	"surge": {
		"pods": {"list", "watch", "patch", "delete"}, "pods/eviction": {"create"}, "persistentvolumeclaims": {"get"},
		"replicasets.apps": {"get"}, "deployments.apps": {"get", "list", "watch"}, "poddisruptionbudgets.policy": {"list"},
	},
	"volumes.wait": {"pods": {"list", "watch"}, "persistentvolumeclaims": {"get"}, "volumeattachments.storage.k8s.io": {"list", "watch"}},
}

// right is one verb on a resource. An empty namespace or name stands for all.
type right struct{ namespace, resource, name, verb string }

// need is a right, and the parts of the configuration that use it.
type need struct {
	right
	users []string
}

func needsOf(config *pipelines.Config, namespace, lease string) []need {
	var all []need
	add := func(user, namespace, name string, g grants) {
		for resource, verbs := range g {
			for _, verb := range verbs {
				r := right{namespace, resource, name, verb}
				if i := slices.IndexFunc(all, func(n need) bool { return n.right == r }); i < 0 {
					all = append(all, need{r, []string{user}})
				} else if !slices.Contains(all[i].users, user) {
					all[i].users = append(all[i].users, user)
				}
			}
		}
	}
	add("every run", "", "", everyHandler)
	if config.Role == engine.Controller {
		const leases, user = "leases.coordination.k8s.io", "leader election"
		add(user, namespace, "", grants{leases: {"create"}})
		add(user, namespace, lease, grants{leases: {"get", "update"}})
	}
	for _, step := range config.Steps {
		var with struct {
			Force, Namespace, ForceUnreadyAfter string
			PodIPs                              bool
		}
		_ = json.Unmarshal(step.Settings.JSON, &with) // a plugin's settings may be of any shape, and are not used
		action := step.Action.Name
		add(action, "", "", actionGrants[action])
		switch {
		case action == "drain" && (with.Force != "never" || with.ForceUnreadyAfter != ""):
			add(action, "", "", grants{"pods": {"delete"}})
		case action == "elb.deregister" && with.PodIPs:
			add(action, "", "", grants{"pods": {"list"}})
		case action == "capacity.wait" && !strings.Contains(with.Namespace, "${"):
			add(action, cmp.Or(with.Namespace, namespace), "", grants{"pods": {"create", "delete", "list", "watch"}})
		}
	}
	slices.SortFunc(all, func(a, b need) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.resource, b.resource), cmp.Compare(a.verb, b.verb))
	})
	return all
}

// writesToCloud are the IAM permissions that cannot be tried without using them.
var writesToCloud = map[string][]string{
	"sqs":                 {"sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility"},
	"lifecycle.heartbeat": {"autoscaling:RecordLifecycleActionHeartbeat"},
	"lifecycle.complete":  {"autoscaling:CompleteLifecycleAction"},
	"instance.terminate":  {"autoscaling:TerminateInstanceInAutoScalingGroup"},
	"elb.deregister": {
		"elasticloadbalancing:DeregisterTargets", "elasticloadbalancing:RegisterTargets",
		"elasticloadbalancing:DeregisterInstancesFromLoadBalancer", "elasticloadbalancing:RegisterInstancesWithLoadBalancer",
	},
}
