package importcmd

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// defaultTemplate gives the message that receivers of the old handler's default are used to.
const defaultTemplate = `{"text":"[NTH][Instance Interruption] EventID: {{ .EventID }} - Kind: {{ .Kind }} - Instance: {{ .InstanceID }} - ` +
	`Node: {{ .NodeName }} - Description: {{ .Description | replace "<" "&lt;" }} - Start Time: {{ .StartTime }}"}`

// plainHeaders are never secret. Any other may be.
var plainHeaders = []string{"content-type", "accept", "user-agent"}

var notInName = regexp.MustCompile(`[^A-Z0-9]+`)

// variableName starts with WEBHOOK, which makes the loader treat the value as a secret.
func variableName(words string) string {
	return "WEBHOOK_" + notInName.ReplaceAllString(strings.ToUpper(words), "_")
}

func (t *translation) webhook() {
	if !t.changed("webhook-url") {
		for _, flag := range []string{"webhook-proxy", "webhook-headers", webhookTemplate} {
			if t.changed(flag) {
				t.note(notCarried, t.called(flag), "it has no effect without %s", t.called("webhook-url"))
			}
		}
		return
	}
	with := settings{URL: t.reference("WEBHOOK_URL", t.settings["webhook-url"]), Headers: t.headers(), Body: t.body()}
	if proxy := t.settings["webhook-proxy"]; t.changed("webhook-proxy") {
		if with.Proxy = t.reference("WEBHOOK_PROXY", proxy); strings.HasPrefix(proxy.value, "tcp://") {
			t.note(toDo, "WEBHOOK_PROXY", "begin it with http:// in place of tcp://")
		}
	}
	// The old handler says nothing of an event that is called off before it acts.
	t.config.StepGroups = map[string][]step{"notify": {{Uses: "webhook", If: `steps.cordon.outcome != "skipped" || node.name == ""`, With: with}}}
}

func (t *translation) headers() map[string]string {
	g := t.settings["webhook-headers"]
	var headers map[string]string
	if json.Unmarshal([]byte(t.text("webhook-headers")), &headers) != nil {
		t.faults.Add(g.at, `%s must be a JSON object of strings, such as {"Content-type":"application/json"}`, g.name)
	}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if slices.Contains(plainHeaders, strings.ToLower(name)) && !strings.Contains(headers[name], "{{") {
			headers[name] = literal(headers[name])
		} else {
			headers[name] = t.reference(variableName("header "+name), given{name: "the header " + name + " in " + g.name})
		}
	}
	return headers
}

func (t *translation) body() string {
	g := t.settings[webhookTemplate]
	if g.value == "" {
		g = given{name: t.called(webhookTemplate), value: defaultTemplate}
	}
	r := &rewriter{translation: t, setting: g.name, used: map[string]bool{}}
	body, err := r.rewrite(g.value)
	if err != nil {
		t.faults.Add(g.at, "%s %v", g.name, err)
	}
	return body
}
