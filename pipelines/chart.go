package pipelines

import (
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// ChartValues merges the files at these paths, if they are values for the Helm chart. It is nil for any other files.
func ChartValues(paths []string) *yamltree.Node {
	l := newLoader(Options{})
	var documents []*node
	for _, file := range l.read(paths) {
		documents = append(documents, l.parse(file)...)
	}
	if values := mergeValues(documents); isValues(values) {
		return values
	}
	return nil
}

// ChartRoles returns the roles that the Helm chart would install with the files at these paths as its values. It is nil for any other files.
func ChartRoles(paths []string) (roles []engine.Role) {
	values := ChartValues(paths)
	if values == nil {
		return nil
	}
	controller := len(chartSources(values, engine.Controller).Entries) > 0
	if !isOff(values.Get("agent", "enabled")) || !controller {
		roles = append(roles, engine.Agent)
	}
	if controller {
		roles = append(roles, engine.Controller)
	}
	return roles
}

// chartOnlyKeys are the values that no configuration has.
var chartOnlyKeys = strings.Fields(`agent controller preset image queue assistDrains preStop drainOnRebalance deregisterLoadBalancers
	webhook history dryRun env secrets volumes volumeMounts logFormat logLevel port strictReadiness monitoring`)

func isValues(document *node) bool {
	has := func(key string) bool { return yamltree.Find(document.Entries, key) != nil }
	return slices.ContainsFunc(chartOnlyKeys, has) && !slices.ContainsFunc([]string{"version", "pipelines", "sources"}, has)
}

func mergeValues(documents []*node) *node {
	values := &node{Kind: yamltree.Mapping}
	for _, document := range documents {
		readBooleansAsHelm(document)
		values = yamltree.Merge(values, document)
	}
	return values
}

// helmBooleans are those of YAML 1.1.
var helmBooleans = map[string][]string{
	"true":  strings.Fields("y Y yes Yes YES on On ON true True TRUE"),
	"false": strings.Fields("n N no No NO off Off OFF false False FALSE"),
}

func readBooleansAsHelm(n *node) {
	for value, spellings := range helmBooleans {
		if n.Plain && slices.Contains(spellings, n.Text) {
			n.Text = value
			n.Tag = "!!bool"
		}
	}
	for _, item := range n.Items {
		readBooleansAsHelm(item)
	}
	for _, e := range n.Entries {
		readBooleansAsHelm(e.Value)
	}
}

func isOn(n *node) bool { return n.Value() == "true" }

func isOff(n *node) bool { return n.Value() == "false" }

// withKey returns a mapping with a value laid over what is under one of its keys, unless the value is empty.
func withKey(mapping *node, key string, value *node) *node {
	if value.Kind == yamltree.Null || value.Kind == yamltree.Scalar && value.Text == "" {
		return mapping
	}
	return yamltree.Merge(mapping, &node{At: value.At, Kind: yamltree.Mapping, Entries: []entry{{Key: &node{At: value.At, Kind: yamltree.Scalar, Text: key}, Value: value}}})
}

func chartSources(values *node, role engine.Role) *node {
	none := func(at *node) *node { return &node{At: at.At, Kind: yamltree.Mapping} }
	sources, queue := values.Get(string(role), "sources"), values.Get("queue")
	if role == engine.Agent {
		name := map[string]string{"aws": "imds", "gke": "gce", "aks": "azure"}[values.Get("preset").Value()]
		if name == "" && len(sources.Entries) == 0 && chartSources(values, engine.Controller).Get("sqs").Kind != yamltree.Null {
			name = "imds"
		}
		if name != "" {
			sources = withKey(sources, name, none(values.Get("preset")))
		}
		return sources
	}
	if sqs := withKey(withKey(none(queue), "queueURL", queue.Get("url")), "groupTag", queue.Get("groupTag")); len(sqs.Entries) > 0 {
		sources = withKey(sources, "sqs", sqs)
	}
	if assist := values.Get("assistDrains"); !isOff(assist) {
		sources = withKey(sources, "nodeRemoval", none(assist))
	}
	return sources
}

// fromValues is the chart's lastcall.configure, with the positions of the values. A test of the chart holds the two together.
func (l *loader) fromValues(values *node) *node {
	role, word := values.Get(string(l.options.Chart)), func(text string) *node { return &node{At: values.At, Kind: yamltree.Scalar, Text: text} }
	l.options.Role, l.options.NoFiles = l.options.Chart, true
	l.provided = []string{"${NODE_NAME}", "${POD_NAME}", "${POD_NAMESPACE}", "${file:/var/run/lastcall/webhook/"}
	for _, variable := range values.Get("env").List() {
		l.provided = append(l.provided, "${"+variable.Get("name").Value()+"}")
	}
	for _, secret := range values.Get("secrets").List() {
		l.provided = append(l.provided, "${file:/secrets/"+secret.Value()+"/")
	}
	for _, mount := range values.Get("volumeMounts").List() {
		l.provided = append(l.provided, "${file:"+mount.Get("mountPath").Value())
	}
	for _, plugin := range values.Get("plugins").Entries {
		plugin.Value.DropEntries(func(key string) bool { return key == "image" })
	}
	groups, sources := values.Get("stepGroups"), chartSources(values, l.options.Chart)
	if values.Get("webhook", "url").Value()+values.Get("webhook", "existingSecret").Value() != "" {
		groups = withKey(groups, "notify", trusted("the chart", `[{uses: webhook, with: {url: "${file:/var/run/lastcall/webhook/url}"}}]`))
	}
	config := withKey(withKey(withKey(&node{At: values.At, Kind: yamltree.Mapping}, "sources", sources), "stepGroups", groups), "pipelines", role.Get("pipelines"))
	config = withKey(withKey(config, "eventTypes", values.Get("eventTypes")), "plugins", values.Get("plugins"))
	config = withKey(config, maxUnavailableKey, values.Get(maxUnavailableKey))
	if isOff(role.Get("defaultPipelines")) {
		return config
	}
	defaults := &node{At: values.At, Kind: yamltree.Mapping}
	if yamltree.Find(sources.Entries, "imds") != nil || yamltree.Find(sources.Entries, "sqs") != nil {
		defaults = withKey(withKey(defaults, "drainOnRebalance", values.Get("drainOnRebalance")), "deregisterLoadBalancers", values.Get("deregisterLoadBalancers"))
	}
	if groups.Get("notify").Kind != yamltree.Null {
		defaults = withKey(defaults, "finally", word("notify"))
	}
	if l.options.Chart == engine.Agent && chartSources(values, engine.Controller).Get("sqs").Kind != yamltree.Null {
		skip := &node{At: values.At, Kind: yamltree.Sequence}
		for _, name := range leftToController(values) {
			skip.Items = append(skip.Items, word(name))
		}
		defaults = withKey(defaults, "skip", skip)
	}
	return withKey(withKey(config, "defaults", defaults), "defaultPipelines", word("true"))
}

// leftToController names the default pipelines that an agent beside a queue does without.
func leftToController(values *node) []string {
	names := []string{"scale-in"}
	if isOn(values.Get("drainOnRebalance")) {
		names = append(names, "rebalance")
	}
	for _, p := range values.Get("controller", "pipelines").List() {
		for _, event := range p.Get("events").List() {
			if name := map[engine.EventType]string{
				engine.SpotInterruption: "spot", engine.RebalanceRecommendation: "rebalance", engine.ScheduledMaintenance: "maintenance",
			}[engine.EventType(event.Value())]; name != "" {
				names = append(names, name)
			}
		}
	}
	return names
}
