package doctorcmd

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/daemon"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/history"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/leader"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/risk"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/limit"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// right is one verb on a resource. An empty namespace or name stands for all.
type right struct{ namespace, resource, name, verb string }

// need is a right, and the parts of the configuration that use it.
type need struct {
	right
	users []string
}

// No run depends on these users of a right.
const (
	forHistory = "the history"
	forRisk    = "the risk metric"
	forNames   = "the names of Services"
)

func runsNeed(user string) bool {
	return !slices.Contains([]string{forHistory, forRisk, forNames}, user)
}

func needsOf(config *pipelines.Config, args handlers.RunArgs, namespace, lease string) []need {
	const election = "leader election"
	var all []need
	addRight := func(user string, r right) {
		if i := slices.IndexFunc(all, func(n need) bool { return n.right == r }); i < 0 {
			all = append(all, need{r, []string{user}})
		} else if !slices.Contains(all[i].users, user) {
			all[i].users = append(all[i].users, user)
		}
	}
	add := func(user string, settings json.RawMessage, permissions []engine.Permission) {
		for _, p := range needed(permissions, settings) {
			r := right{resource: p.Resource}
			if p.NamespaceFrom != "" {
				r.namespace = cmp.Or(setting(settings, p.NamespaceFrom), namespace)
			}
			if p.API != "Kubernetes" || strings.Contains(r.namespace, "${") {
				continue
			}
			for _, r.verb = range p.Verbs {
				// What does not exist yet cannot be named.
				if r.name = setting(settings, p.NameFrom); user == election && r.verb != "create" {
					r.name = lease
				}
				addRight(user, r)
			}
		}
	}
	for _, p := range limit.Permissions {
		for _, verb := range p.Verbs {
			addRight("maxUnavailableNodes", right{namespace, p.Resource, p.Name, verb})
		}
	}
	add("every run", nil, daemon.Permissions)
	add(forNames, nil, kube.ResolvingServices)
	if config.Role == engine.Controller {
		add(election, nil, []engine.Permission{leader.Permission})
	}
	if !args.NoHistory && !args.DryRun {
		add(forHistory, nil, []engine.Permission{history.Permission})
	}
	if args.RiskInterval > 0 {
		add(forRisk, nil, risk.Permissions)
	}
	for _, source := range config.Sources {
		add(source.Type.Name, source.Settings, source.Type.Permissions)
	}
	for _, step := range config.Steps {
		add(step.Action.Name, step.Settings.JSON, step.Action.Permissions)
	}
	slices.SortFunc(all, func(a, b need) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.resource, b.resource), cmp.Compare(a.name, b.name), cmp.Compare(a.verb, b.verb))
	})
	return all
}

// needed leaves out the permissions that a run with these settings does not use.
func needed(permissions []engine.Permission, settings json.RawMessage) []engine.Permission {
	return slices.DeleteFunc(slices.Clone(permissions), func(p engine.Permission) bool {
		key, not, compares := strings.Cut(p.If, "!=")
		value := setting(settings, key)
		return p.PlanOnly || compares && value == not || !compares && key != "" && (value == "" || value == "false")
	})
}

// setting is empty if it is not set.
func setting(settings json.RawMessage, key string) string {
	var values map[string]json.RawMessage
	_ = json.Unmarshal(settings, &values) // a plugin's settings may be of any shape, and need no permissions
	return strings.Trim(string(values[key]), `"`)
}

func onCloud(p engine.Permission) bool { return p.API != "Kubernetes" }

// awsWrites are the IAM permissions that cannot be tried without using them.
func awsWrites(permissions []engine.Permission) (verbs []string) {
	for _, p := range permissions {
		if p.API == "AWS" {
			verbs = append(verbs, p.Verbs...)
		}
	}
	return slices.DeleteFunc(verbs, func(verb string) bool { return strings.Contains(verb, ":Describe") || strings.Contains(verb, ":Get") })
}
