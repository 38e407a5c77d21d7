// Package hold is the eviction webhook's answer. That is a function of the pod, its node's record and the time, so every replica gives the same.
package hold

import (
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	// renewRequestAfter spaces out the webhook's writes.
	renewRequestAfter = 8 * time.Second
	// mostHolds is how often a pod is held in one removal. Otherwise a remover that tries seldom would never get it.
	mostHolds = 2
	clockSkew = 10 * time.Second
)

// State is what drain.assist keeps in the record.
type State struct {
	// Watching says that the step has seen the node's pods and their Services. Until then it could not report a pod that leaves unprepared.
	Watching bool `json:"watching,omitempty"`
	// Abandoned has a pod once for each time that its remover stopped asking for it.
	Abandoned []string `json:"abandoned,omitempty"`
}

// Abandon notes such a time.
func (s *State) Abandon(pod *corev1.Pod) {
	const most = 1000
	s.Abandoned = append(s.Abandoned, shortUID(pod))
	s.Abandoned = s.Abandoned[max(0, len(s.Abandoned)-most):]
}

func (s *State) timesAbandoned(pod *corev1.Pod) (count int) {
	for _, uid := range s.Abandoned {
		if uid == shortUID(pod) {
			count++
		}
	}
	return count
}

// shortUID lets a full node's pods fit into what a step may remember.
func shortUID(pod *corev1.Pod) string { return string(pod.UID[max(0, len(pod.UID)-12):]) }

// Eviction is a remover's request for a pod, on a node whose run is taking drain.assist or may yet.
type Eviction struct {
	Pod   *corev1.Pod
	Now   time.Time
	Node  string
	Run   string
	Rules *policy.Rules
	State State
	// PutOff is since when the pod has waited its turn with no mark, if it has. That counts toward its hold.
	PutOff time.Time
	// Behind is set while earlier steps are not done.
	Behind bool
	// Events are all that are live on the node.
	Events []engine.Event
	// OwnCordon says that the node's cordon is lastcall's.
	OwnCordon bool
}

// Answer is what the webhook does, in the order of its fields.
type Answer struct {
	// Marks are annotations to write to the pod. With First, the eviction goes ahead if that fails, since the hold would have no end.
	Marks map[string]*string
	First bool
	// AwaitSettled has a pod that is out of service read afresh, for a moment. If it is ready to go, the eviction goes ahead.
	AwaitSettled bool
	// Refusal is empty if the eviction goes ahead.
	Refusal string
}

// DependsOnNeeds reports whether [Eviction.Answer] has to be told what the pod needs, which may take requests to find out.
func (e Eviction) DependsOnNeeds() bool {
	_, stands := e.standing()
	return !stands && !e.Behind
}

// Answer is told whether drain.assist might have anything to do for the pod.
func (e Eviction) Answer(needsPreparing bool) (a Answer) {
	needsNothing := e.DependsOnNeeds() && !needsPreparing
	// Under lastcall's own cordon the step has to see every request, to tell a drain from a stray eviction.
	if needsNothing && !e.OwnCordon {
		return a
	}
	request, stands := e.standing()
	if !stands {
		request = policy.EvictionRequest{Run: e.Run, Since: timeutil.Earlier(e.Now, e.PutOff)}
		a.First = true
	}
	if e.Now.Sub(request.Last) >= renewRequestAfter {
		a.Marks = e.marks(request, a.First)
	}
	settling := stands && policy.TakenOut(e.Pod)
	// The pod is from a cache, and its kubelet may have put it back since.
	ready := stands && policy.Evictable(e.Pod) && !settling
	if needsNothing || ready {
		return a
	}
	a.AwaitSettled = settling
	a.Refusal = e.refusal(request)
	return a
}

// standing returns the remover's earlier request, if that still counts.
func (e Eviction) standing() (request policy.EvictionRequest, stands bool) {
	request, stands = policy.RequestOn(e.Pod, e.Run)
	// If no leader was there to take the mark back, the pod may have gone back to work.
	if _, marked := e.Pod.Annotations[policy.EvictableAnnotation]; marked && e.Now.Sub(request.Last) > policy.AbandonedAfter {
		return request, false
	}
	return request, stands
}

func (e Eviction) marks(request policy.EvictionRequest, first bool) map[string]*string {
	request.Last = e.Now
	text, _ := json.Marshal(request) // it holds only a word and times
	marks := map[string]*string{policy.RequestAnnotation: new(string(text))}
	if first {
		marks[policy.EvictableAnnotation] = nil
	}
	return marks
}

// refusal is empty once the hold is over.
func (e Eviction) refusal(request policy.EvictionRequest) string {
	left := e.Rules.HoldUntil(e.Pod, request.Since, e.Events).Sub(e.Now)
	// Whoever owns the pod can write the annotation too.
	forged := request.Since.After(e.Now.Add(clockSkew))
	if left <= 0 || forged || e.State.timesAbandoned(e.Pod) >= mostHolds {
		return ""
	}
	what := "is preparing the pod for its eviction"
	if e.Behind {
		what = "has steps to take first"
	}
	return fmt.Sprintf("lastcall %s, for %s more at most; lastcall status %s has the details", what, left.Round(time.Second), e.Node)
}
