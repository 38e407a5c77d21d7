package leader

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/utils/ptr"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// handoverKey is an annotation on the Lease. A yielding leader sets it to
// "wanted", a standby answers with its identity, and only then does the leader
// stop and release the Lease. So two never lead at once, and a lone one never stops.
const (
	handoverKey    = "lastcall.dev/handover"
	handoverWanted = "wanted"
	handoverTo     = "to "
)

// observation is what a standby knows of the Lease.
type observation struct {
	holder  string
	renewal time.Time
	// free is when the Lease may be taken if it does not change, and read when it was last read.
	free, read time.Time
	// excused is set once the holder has been given time to come back from an outage.
	excused bool
}

func holder(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }

// read returns a Lease with no resource version if there is none.
func (e *Elector) read(ctx context.Context) (*coordinationv1.Lease, error) {
	lease, err := e.leases.Get(ctx, e.o.Name)
	if apierrors.IsNotFound(err) {
		return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: e.o.Namespace, Name: e.o.Name}}, nil
	}
	return lease, err
}

func lostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// campaign is one try of a standby.
func (e *Elector) campaign(ctx context.Context) (won bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	lease, err := e.read(ctx)
	if err != nil {
		return false, err
	}
	e.note(lease)
	free := e.seen.free
	if e.yielding.Load() {
		free = free.Add(courtesy)
	}
	switch {
	case holder(lease) == e.o.Identity || !time.Now().Before(free):
		err = e.claim(ctx, lease)
		won = err == nil
	case lease.Annotations[handoverKey] == handoverWanted && !e.yielding.Load():
		lease.Annotations[handoverKey] = handoverTo + e.o.Identity
		_, err = e.leases.Update(ctx, lease)
		e.hurryUntil = time.Now().Add(hurryFor)
	}
	if lostRace(err) {
		return false, nil
	}
	return won, err
}

// note works out when the Lease is free.
func (e *Elector) note(lease *coordinationv1.Lease) {
	now, first := time.Now(), e.seen.read.IsZero()
	current := observation{holder: holder(lease), renewal: ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time, free: now}
	// Deleting the Lease does not stop its holder, who will make it again.
	deleted := lease.ResourceVersion == ""
	switch {
	case first || !deleted && (current.holder != e.seen.holder || !current.renewal.Equal(e.seen.renewal)):
		if current.holder != "" {
			// Its holder may be another release, which counts on the duration that it wrote.
			current.free = now.Add(cmp.Or(time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second, leaseDuration))
		}
		if current.holder != e.seen.holder && current.holder != "" && current.holder != e.o.Identity {
			e.o.Log.Info("standing by", "leader", current.holder)
		}
		e.seen = current
	case now.Sub(e.seen.read) > courtesy && !e.seen.excused && e.seen.holder != "":
		// What kept us from reading probably kept the leader from renewing, and it still has its runs.
		e.seen.excused = true
		if later := now.Add(courtesy); later.After(e.seen.free) {
			e.seen.free = later
		}
	}
	e.seen.read = now
}

// claim writes the Lease as ours, on condition that nobody has changed it.
func (e *Elector) claim(ctx context.Context, lease *coordinationv1.Lease) (err error) {
	lease, now := lease.DeepCopy(), time.Now()
	if holder(lease) != e.o.Identity {
		lease.Spec.HolderIdentity, lease.Spec.AcquireTime = &e.o.Identity, &metav1.MicroTime{Time: now}
		lease.Spec.LeaseTransitions = new(ptr.Deref(lease.Spec.LeaseTransitions, 0) + 1)
		delete(lease.Annotations, handoverKey)
	}
	lease.Spec.RenewTime, lease.Spec.LeaseDurationSeconds = &metav1.MicroTime{Time: now}, new(int32(leaseDuration/time.Second))
	if !e.yielding.Load() {
		delete(lease.Annotations, handoverKey)
	} else if lease.Annotations[handoverKey] == "" {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, handoverKey, handoverWanted)
		e.hurryUntil = now.Add(hurryFor)
	}
	if lease.ResourceVersion == "" {
		lease, err = e.leases.Create(ctx, lease)
	} else {
		lease, err = e.leases.Update(ctx, lease)
	}
	if err == nil {
		e.lease = lease
		e.renewed.Store(&now)
	}
	return err
}

// renew is one try of a leader. It costs one request unless somebody else has written.
func (e *Elector) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := e.claim(ctx, e.lease)
	if !lostRace(err) && !apierrors.IsNotFound(err) {
		return err
	}
	lease, err := e.read(ctx)
	if err != nil {
		return err
	}
	if other := holder(lease); other != e.o.Identity && other != "" {
		e.o.Log.Warn("another replica holds the Lease, so this one stops its runs", "leader", other)
		e.end()
		return nil
	}
	if answer := lease.Annotations[handoverKey]; e.yielding.Load() && answer != "" && answer != handoverWanted {
		e.o.Log.Info("this replica's node is going, so it hands over " + answer)
		e.term.cancel()
	}
	if err = e.claim(ctx, lease); lostRace(err) {
		return nil
	}
	return err
}

// release empties the Lease if it is still ours, so that a standby need not wait for it to expire.
func (e *Elector) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	lease, err := e.lease, error(nil)
	for err == nil && holder(lease) == e.o.Identity {
		lease.Spec.HolderIdentity = nil
		delete(lease.Annotations, handoverKey)
		if _, err = e.leases.Update(ctx, lease); apierrors.IsConflict(err) {
			lease, err = e.read(ctx)
		}
	}
	if err != nil {
		e.o.Log.Warn("the Lease is not released, so a standby has to wait for it to expire", "error", err)
	}
}

func (e *Elector) report(err error) {
	if err == nil {
		e.failures = 0
	} else if e.failures++; e.failures == 1 {
		return
	} else if apierrors.IsForbidden(err) {
		err = fmt.Errorf("%w; grant get, create and update on leases in the namespace %s", err, e.o.Namespace)
	} else {
		err = fmt.Errorf("reaching the Lease %s/%s: %w", e.o.Namespace, e.o.Name, err)
	}
	if e.o.Health != nil {
		e.o.Health(err)
	}
}
