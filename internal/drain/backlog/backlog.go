// Package backlog bounds the evictions that the webhook holds in a storm. Preparing a pod takes several writes within one period
// of its kubelet, and its remover asks again every few seconds. An API server that is given thousands at once gets none of them done.
package backlog

import (
	"cmp"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/drain/policy"
)

const (
	// crowd is more evictions than one node's drain has.
	crowd = 128
	// places is how many pods are held at once while the API server is slow.
	places = 256
	// A read that takes slowRead marks the API server as slow for slowFor.
	slowRead = 500 * time.Millisecond
	slowFor  = 5 * time.Second
	// awaitPlaceFor is one try of a remover's. More tries would take the API server's time from the pods that have a place.
	awaitPlaceFor = 5 * time.Second
	// longestUnseen is how long a pod waits about which the API server gives no answer.
	longestUnseen = 30 * time.Second
	// forgetAfter is long, or a remover that tries seldom would begin its wait anew each time.
	forgetAfter = 5 * time.Minute
)

// Refusal is what the remover of a pod that is put off is told.
const Refusal = "lastcall has many evictions to prepare, and this one has to wait its turn"

// Backlog is one replica's. The zero value is empty.
type Backlog struct {
	mu        sync.Mutex
	calls     int
	slowUntil time.Time
	// held has when each pod with a place was last asked for.
	held   map[types.NamespacedName]time.Time
	putOff map[types.NamespacedName]wait
	swept  time.Time
}

// wait is that of a pod which has no mark yet.
type wait struct {
	since     time.Time
	mayGiveUp bool
}

// Call counts a call of the webhook until done.
func (b *Backlog) Call() (done func()) {
	defer b.lock()()
	b.calls++
	return func() {
		defer b.lock()()
		b.calls--
	}
}

// Crowded reports whether more is being evicted than one node's pods.
func (b *Backlog) Crowded() bool {
	defer b.lock()()
	return b.calls+len(b.held)+len(b.putOff) > crowd
}

// NoteRead takes the time that the API server needed for a read from its cache.
func (b *Backlog) NoteRead(took time.Duration) {
	defer b.lock()()
	if took >= slowRead {
		b.slowUntil = time.Now().Add(slowFor)
	}
}

// Admit gives a pod a place, or else puts it off. It is given up later only if it is watched, so that its harm is reported.
func (b *Backlog) Admit(pod types.NamespacedName, watched bool) bool {
	defer b.lock()()
	if !b.hasPlace(pod) {
		b.putOff[pod] = wait{since: b.waitOf(pod).since, mayGiveUp: watched}
		return false
	}
	b.held[pod] = time.Now()
	return true
}

// GivenUp reports whether a pod has waited for a place in vain. Its eviction then goes ahead with no request about it.
func (b *Backlog) GivenUp(pod types.NamespacedName) bool {
	defer b.lock()()
	w := b.putOff[pod]
	return w.mayGiveUp && time.Since(w.since) >= awaitPlaceFor && !b.hasPlace(pod)
}

func (b *Backlog) hasPlace(pod types.NamespacedName) bool {
	_, has := b.held[pod]
	return has || len(b.held) < places || !time.Now().Before(b.slowUntil)
}

func (b *Backlog) waitOf(pod types.NamespacedName) wait {
	return cmp.Or(b.putOff[pod], wait{since: time.Now()})
}

// Held keeps the place of a pod whose own annotation says since when it has been asked for.
func (b *Backlog) Held(pod types.NamespacedName) {
	defer b.lock()()
	b.held[pod] = time.Now()
	delete(b.putOff, pod)
}

// Release is for a pod whose eviction goes ahead.
func (b *Backlog) Release(pod types.NamespacedName) {
	defer b.lock()()
	delete(b.held, pod)
	delete(b.putOff, pod)
}

// PutOffUnseen is for a pod about which the API server gives no answer. It reports false once the pod has waited for long enough.
func (b *Backlog) PutOffUnseen(pod types.NamespacedName) bool {
	defer b.lock()()
	b.putOff[pod] = b.waitOf(pod)
	return time.Since(b.putOff[pod].since) < longestUnseen
}

// PutOffSince is zero for a pod that is not put off.
func (b *Backlog) PutOffSince(pod types.NamespacedName) time.Time {
	defer b.lock()()
	return b.putOff[pod].since
}

// lock also forgets, once a second, the pods that are no longer asked for here.
func (b *Backlog) lock() (unlock func()) {
	b.mu.Lock()
	if b.held == nil {
		b.held = map[types.NamespacedName]time.Time{}
		b.putOff = map[types.NamespacedName]wait{}
	}
	if time.Since(b.swept) >= time.Second {
		b.swept = time.Now()
		maps.DeleteFunc(b.held, func(_ types.NamespacedName, last time.Time) bool { return time.Since(last) > policy.AbandonedAfter })
		maps.DeleteFunc(b.putOff, func(_ types.NamespacedName, w wait) bool { return time.Since(w.since) > forgetAfter })
	}
	return b.mu.Unlock
}
