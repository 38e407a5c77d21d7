package hold

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
)

func TestAnswer(t *testing.T) {
	const sec = time.Second
	now := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	type edit func(*Eviction)
	asked := func(first, last time.Duration) edit {
		return func(e *Eviction) {
			text, _ := json.Marshal(policy.EvictionRequest{Run: "run", Since: now.Add(-first), Last: now.Add(-last)})
			e.Pod.Annotations[policy.RequestAnnotation] = string(text)
		}
	}
	marked := func(e *Eviction) { e.Pod.Annotations[policy.EvictableAnnotation] = policy.ReadinessOf(e.Pod).String() }
	settling := func(e *Eviction) {
		e.Pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, Reason: policy.SettlingReason}}
	}
	abandoned := func(e *Eviction) { e.State.Abandon(e.Pod) }
	spot := func(e *Eviction) {
		e.Events = []engine.Event{{Effect: engine.EffectTerminate, Deadline: now.Add(time.Minute)}}
	}
	for name, c := range map[string]struct {
		edits                []edit
		needs, writes, waits bool
		refusal              string
	}{
		"needs nothing":                   {},
		"needs nothing, under our cordon": {edits: []edit{func(e *Eviction) { e.OwnCordon = true }}, writes: true},
		"earlier steps are not done":      {edits: []edit{func(e *Eviction) { e.Behind = true }}, writes: true, refusal: "has steps to take first"},
		"the first request":               {needs: true, writes: true, refusal: "for 1m30s more"},
		"near a deadline":                 {edits: []edit{spot}, needs: true, writes: true, refusal: "for 24s more"},
		"after a wait for its turn":       {edits: []edit{func(e *Eviction) { e.PutOff = e.Now.Add(-20 * sec) }}, needs: true, writes: true, refusal: "for 1m10s more"},
		"a quick second request":          {edits: []edit{asked(sec, sec)}, refusal: "for 1m29s more"},
		"while it settles":                {edits: []edit{asked(5*sec, 5*sec), settling}, waits: true, refusal: "is preparing"},
		"once it is ready to go":          {edits: []edit{asked(5*sec, 5*sec), marked}},
		"a settled one is read afresh":    {edits: []edit{asked(5*sec, 5*sec), settling, marked}, waits: true, refusal: "is preparing"},
		"a write may outlast its mark":    {edits: []edit{asked(10*sec, 10*sec), settling, marked}, writes: true, waits: true, refusal: "is preparing"},
		"a mark that nobody took back":    {edits: []edit{asked(time.Hour, time.Hour), marked}, needs: true, writes: true, refusal: "for 1m30s more"},
		"past maxHold":                    {edits: []edit{asked(90*sec, sec)}},
		"a request from the future":       {edits: []edit{asked(-time.Hour, -time.Hour)}},
		"given up on twice":               {edits: []edit{abandoned, abandoned}, needs: true, writes: true},
	} {
		rules, _ := policy.AssistSettings{MaxHold: 90 * sec}.Compile()
		e := Eviction{Pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "uid", Annotations: map[string]string{}}}, Now: now, Run: "run", Rules: rules}
		for _, edit := range c.edits {
			edit(&e)
		}
		got := e.Answer(c.needs)
		refuses := strings.Contains(got.Refusal, c.refusal) && (got.Refusal == "") == (c.refusal == "")
		if !refuses || (got.Marks != nil) != c.writes || got.AwaitSettled != c.waits {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
