package machine

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/budgets"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/drain/services"
)

const sec = time.Second

var start = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// A script drives a machine by hand. The step has 120 s, and each request gets its turn at once.
type script struct {
	// rules changes those of a drain with its default settings.
	rules func(*policy.Rules)
	pods  []*corev1.Pod
	// services has the ready endpoints of each, by name. Those that are no pod of the script are on another node.
	services map[string][]string
	lines    []line
}

// A line is what happens at one time, and what the machine then does.
type line struct {
	at time.Duration
	do []action
	// want has the commands, less those that only fill the view. waits is a part of the progress line.
	// wake is the alarm, if it is set. At 0 s that is the drain's own, after [linger].
	want, waits string
	wake        time.Duration
}

type action func(*player)

// player is the script's driver, and its [View].
type player struct {
	*Machine
	now        time.Time
	objects    map[string]*corev1.Pod
	index      *services.Index
	extensions services.Extensions
	balancers  services.Balancers
	budgetOpen bool
	said       []string
	// stages has the stage of each pod, and moves every change of one.
	stages map[string]StageName
	moves  map[string]bool
}

// play returns the changes of stage that it has seen, as "FROM --> TO".
func (s script) play(t *testing.T) map[string]bool {
	t.Helper()
	rules, err := policy.Settings{Preparation: policy.Preparation{Settle: 3 * sec, KeepServing: 2 * time.Minute, Surge: true, LeaveLoadBalancers: 30 * sec, Handover: true, Warn: true}}.Compile()
	if err != nil {
		t.Fatal(err)
	}
	if s.rules != nil {
		s.rules(rules)
	}
	p := &player{now: start, objects: map[string]*corev1.Pod{}, index: services.NewIndex(0), stages: map[string]StageName{}, moves: map[string]bool{}}
	p.Machine = New(rules, p, start, engine.Deadlines{Step: start.Add(120 * sec), Hard: start.Add(120 * sec)})
	for service, names := range s.services {
		for _, name := range names {
			p.index.Add(service, services.Endpoint{UID: types.UID(name), Name: name})
		}
	}
	for _, object := range s.pods {
		p.objects[object.Name] = object
	}
	p.tell(PodsListed{Pods: s.pods, Current: true})
	for _, l := range s.lines {
		p.now = start.Add(l.at)
		for _, do := range l.do {
			do(p)
		}
		commands, wake := p.Advance(p.now)
		if p.carryOut(commands) {
			commands, wake = p.Advance(p.now)
			p.carryOut(commands)
		}
		if got := strings.Join(p.said, "; "); got != l.want {
			t.Errorf("at %s:\n got %s\nwant %s", l.at, got, l.want)
		}
		if got := p.Result().Progress(); !strings.Contains(got, l.waits) {
			t.Errorf("at %s the progress is %q, want %q", l.at, got, l.waits)
		}
		if l.wake != 0 && wake.Sub(start) != l.wake {
			t.Errorf("at %s the machine wakes at %s, want %s", l.at, wake.Sub(start), l.wake)
		}
		p.said = nil
	}
	return p.moves
}

func (p *player) tell(event Event) { p.carryOut(p.Handle(p.now, event)) }

// carryOut reports whether it has told the machine anything.
func (p *player) carryOut(commands []Command) bool {
	var turns []types.UID
	for _, command := range commands {
		switch c := command.(type) {
		case Queue:
			turns = append(turns, c.Pod.UID)
		case SetLeaving:
			p.index.SetLeaving(c.Pod.UID, c.Leaving)
		case Entered:
			p.entered(c.Pod.Object.Name, c.Stage)
		case Send:
			p.say("%s %s", describe(c.Request), c.Pod.Name)
		case Confirm:
			p.say("read %s", c.Pod.Name)
		case Warn:
			p.say("warn %s", c.Pod.Name)
		case TakeSteps:
			p.say("take steps for %s until %s", c.Pod.Name, c.Deadline.Sub(start))
		case MoveSteps:
			p.say("move steps of %s to %s", c.UID, c.Deadline.Sub(start))
		case StopSteps:
			p.say("stop steps of %s", c.UID)
		case LeaveBalancers:
			p.say("label the node")
		case RejoinBalancers:
			p.say("unlabel the node")
		case Report:
			if c.What == ServiceDown {
				p.say("%s is down", c.Service)
			}
		}
	}
	for _, uid := range turns {
		p.tell(Turn{uid})
	}
	return len(turns) > 0
}

func (p *player) entered(name string, stage StageName) {
	from := p.stages[name]
	if from == "" {
		from = "[*]"
	}
	p.moves[fmt.Sprint(from, " --> ", stage)] = true
	p.stages[name] = stage
	if stage == Done {
		p.say("%s is %s", name, p.byUID[types.UID(name)].Fate)
	}
}

func (p *player) say(format string, args ...any) {
	p.said = append(p.said, fmt.Sprintf(format, args...))
}

func describe(r Request) string {
	text := map[Op]string{TakeOut: "take out", PutBack: "put back", Evict: fmt.Sprint("evict with ", r.Grace), MarkEvictable: "mark", Surge: "surge"}[r.Op]
	if r.Force {
		text = "force: " + text
	}
	if len(r.LastOf) > 0 {
		text = fmt.Sprintf("unless %s gets a replacement, %s", r.LastOf[0], text)
	}
	return text
}

func (p *player) Services(pod *corev1.Pod, since, now time.Time) Services {
	return Services{Membership: p.index.Membership(pod, since, now), Endpoints: List{Listed: true}, Routing: List{Listed: true}}
}

func (p *player) Down(service types.NamespacedName, except func(services.Endpoint) bool) bool {
	return p.index.Down(service.Name, except)
}

func (p *player) Budgets(*corev1.Pod) (budgets.Advice, List) {
	return budgets.Advice{Open: p.budgetOpen}, List{Listed: true}
}

func (p *player) Extensions() (services.Extensions, List)    { return p.extensions, List{Listed: true} }
func (p *player) Balancers() (services.Balancers, List)      { return p.balancers, List{Listed: true} }
func (*player) Warning() policy.Warning                      { return policy.Warning{Type: engine.SpotInterruption} }
func (*player) EvictionsHang(*corev1.Pod) bool               { return false }
func (*player) QueueFits(time.Time, int, time.Duration) bool { return true }

// readyPod has its name for a UID, and the annotations that follow as keys and values.
func readyPod(name string, annotations ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name), ResourceVersion: "1"}}
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "127.0.0.1", Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	for i := 0; i < len(annotations); i += 2 {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotations[i], annotations[i+1])
	}
	return pod
}

func event(e Event) action { return func(p *player) { p.tell(e) } }

func reply(name string, r Reply) action { return event(Replied{types.UID(name), r}) }

func accept(name string) action { return reply(name, Reply{Accepted: true}) }

func refuse(name string) action {
	return reply(name, Reply{Blocker: result.Blocker{Kind: result.ByBudget, Text: "budget default/web"}})
}

func edit(name string, change func(*corev1.Pod)) action {
	return func(p *player) {
		object := p.objects[name].DeepCopy()
		object.ResourceVersion += "+"
		change(object)
		p.objects[name] = object
		p.tell(PodChanged{object})
	}
}

// showReady has the watches show that a pod of the Service web is in service, or has been taken out.
func showReady(name string, ready bool) action {
	return func(p *player) {
		condition := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse, Reason: policy.SettlingReason}
		p.index.Remove("web", types.UID(name))
		if ready {
			condition = corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue}
			endpointComes(name)(p)
		}
		edit(name, func(pod *corev1.Pod) { pod.Status.Conditions[0] = condition })(p)
	}
}

func endpointComes(name string) action {
	return func(p *player) { p.index.Add("web", services.Endpoint{UID: types.UID(name), Name: name, Since: p.now}) }
}

func showDeleted(name string) action {
	return func(p *player) {
		edit(name, func(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: p.now.Add(30 * sec)} })(p)
	}
}

func showGone(name string) action { return func(p *player) { p.tell(PodRemoved{p.objects[name]}) } }

func stop(p *player) { p.carryOut(p.Stop(p.now, engine.ErrWithdrawn)) }
