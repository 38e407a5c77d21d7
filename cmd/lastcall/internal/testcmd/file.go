package testcmd

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/expr"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// noPipeline is what a case expects of an event that nothing should handle.
const noPipeline = "none"

// suite is one document of a test file.
type suite struct {
	place
	Config []string          `key:"config"`
	Role   string            `key:"role"`
	Env    map[string]string `key:"env"`
	Tests  []testCase        `key:"tests"`
}

type testCase struct {
	place
	Name          string          `key:"name"`
	Now           time.Time       `key:"now"`
	Event         event           `key:"event"`
	Node          node            `key:"node"`
	NoNode        bool            `key:"noNode"`
	Pods          []pod           `key:"pods"`
	Stubs         map[string]stub `key:"stubs"`
	WithdrawAfter *time.Duration  `key:"withdrawAfter"`
	Expect        expectation     `key:"expect"`

	builtin []*engine.SourceType
}

type event struct {
	place
	Type        string            `key:"type" short:"true"`
	ID          string            `key:"id"`
	Source      string            `key:"source"`
	Provider    string            `key:"provider"`
	InstanceID  string            `key:"instanceID"`
	Region      string            `key:"region"`
	Zone        string            `key:"zone"`
	Group       string            `key:"group"`
	Effect      string            `key:"effect"`
	Description string            `key:"description"`
	Deadline    *time.Duration    `key:"deadline"`
	Attributes  map[string]string `key:"attributes"`
	Drill       bool              `key:"drill"`
}

type node struct {
	place
	Name          string            `key:"name" short:"true"`
	ProviderID    string            `key:"providerID"`
	Ready         *bool             `key:"ready"`
	Unschedulable bool              `key:"unschedulable"`
	Age           time.Duration     `key:"age"`
	Labels        map[string]string `key:"labels"`
	Annotations   map[string]string `key:"annotations"`
	Conditions    map[string]string `key:"conditions"`
}

// stub is what a step does in place of its action.
type stub struct {
	place
	Takes    time.Duration  `key:"takes"`
	Failures int            `key:"failures"`
	Error    string         `key:"error"`
	Outputs  *yamltree.Node `key:"outputs"`
}

type expectation struct {
	place
	Pipeline    string                    `key:"pipeline"`
	StartsAfter *time.Duration            `key:"startsAfter"`
	StartsAt    time.Time                 `key:"startsAt"`
	Steps       []expectedStep            `key:"steps"`
	Pods        map[string][]expectedStep `key:"pods"`
	Outcome     string                    `key:"outcome"`
	Held        *bool                     `key:"held"`
}

func (e expectation) allSteps() []expectedStep {
	all := slices.Clone(e.Steps)
	for _, name := range slices.Sorted(maps.Keys(e.Pods)) {
		all = append(all, e.Pods[name]...)
	}
	return all
}

type expectedStep struct {
	place
	Name     string         `key:"name" short:"true"`
	Outcome  string         `key:"outcome"`
	Attempts *int           `key:"attempts"`
	With     *yamltree.Node `key:"with"`
}

// Check reports the faults of a test file that show without its configuration.
func Check(name string, data []byte) error {
	_, err := parse(name, data)
	return err
}

func parse(name string, data []byte) ([]suite, error) {
	documents, faults, _ := yamltree.Parse(name, data)
	if len(faults) > 0 {
		return nil, faults.Err()
	}
	d := &decoder{}
	suites, count := make([]suite, len(documents)), 0
	for i, document := range documents {
		if document.Get("pipelines").Kind != yamltree.Null || document.Get("sources").Kind != yamltree.Null {
			d.Add(document.At, `this is a configuration; a test file has its cases under "tests"`)
			continue
		}
		if what := message(document); what != "" {
			d.Add(document.At, `this is %s; a test file has its cases under "tests", each with an event such as event: lifecycle-terminate`, what)
			continue
		}
		document.DropEntries(func(key string) bool { return strings.HasPrefix(key, "x-") })
		d.decode(document, &suites[i], "a test file")
		count += len(suites[i].Tests)
	}
	if len(d.Faults) > 0 {
		return nil, d.Err()
	}
	if count == 0 {
		d.Add(yamltree.Position{File: name}, `the file has no cases: list them under "tests"`)
	}
	for _, s := range suites {
		for i := range s.Tests {
			s.Tests[i].check(&d.Faults)
		}
	}
	return suites, d.Err()
}

// message names a document that came from AWS's queue, and is empty for any other.
func message(document *yamltree.Node) string {
	const hookTest = "autoscaling:TEST_NOTIFICATION"
	switch {
	case document.Get("Event").Value() == hookTest || strings.Contains(document.Get("Message").Value()+document.Get("Body").Value(), hookTest):
		return "the message " + hookTest + ", with which Auto Scaling tries a new hook; lastcall deletes it, and runs no pipeline"
	case document.Get("detail-type").Value()+document.Get("LifecycleTransition").Value()+document.Get("TopicArn").Value() != "":
		return "a message from AWS"
	}
	return ""
}

func (c *testCase) title() string { return cmp.Or(c.Name, c.Event.Type) }

func (c *testCase) check(faults *yamltree.Faults) {
	e, want := c.Event, c.Expect
	if e.Type == "" {
		faults.Add(c.at("event"), "a case needs an event, such as event: spot-interruption")
	}
	checkWord(faults, e.at("effect"), e.Effect, words("event", "effect"))
	checkWord(faults, want.at("outcome"), want.Outcome, words("run", "outcome"))
	if want.Pipeline == "" && want.Steps == nil && want.Pods == nil && want.Outcome == "" && want.Held == nil && want.StartsAfter == nil && want.StartsAt.IsZero() {
		faults.Add(c.at("expect"), "the case expects nothing, so it cannot fail: give expect a pipeline, steps or an outcome")
	}
	ran := []string{string(engine.Success), string(engine.Failure), string(engine.Timeout), string(engine.Withdrawn), string(engine.Running)}
	c.checkPods(faults)
	for _, step := range want.allSteps() {
		if step.Name == "" {
			faults.Add(step.at("name"), "a step needs a name")
		}
		if step.Outcome == string(engine.Skipped) {
			faults.Add(step.at("outcome"), "steps lists only those that ran: leave a skipped one out")
		} else {
			checkWord(faults, step.at("outcome"), step.Outcome, ran)
		}
	}
	if c.NoNode && c.Node.written != nil {
		faults.Add(c.at("noNode"), "noNode cannot be set together with node")
	}
	if year := c.Now.Year(); !c.Now.IsZero() && (year <= 2000 || year >= 2100) {
		faults.Add(c.at("now"), "now must be in the years 2001 to 2099")
	}
}

func checkWord(faults *yamltree.Faults, at yamltree.Position, word string, choices []string) {
	if word != "" && !slices.Contains(choices, word) {
		faults.Add(at, "%.80q is not a value that this key can have%s", word, humanize.Hint(word, choices))
	}
}

// words gives the values that a field of the scope can have.
func words(object, name string) []string {
	return member(member(engine.Field{Fields: expr.Fields()}, object), name).Enum
}

// member describes what a field holds under a key. Its Kind is empty if it has no such key.
func member(f engine.Field, key string) engine.Field {
	if f.Kind == engine.KindObject || f.Fields != nil {
		return f.Member(key)
	}
	return f.Item()
}
