package drain

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/kube"
)

var errNoAnswer = errors.New("the API server does not answer")

// follow is [kube.Follow] for a caller with seconds to live: it starts afresh
// if the list, or the watch after it, has not been served in a short while.
func follow[T any](ctx context.Context, r kube.Resource[T], options metav1.ListOptions, f kube.Follower[T]) {
	for patience := 4 * time.Second; ctx.Err() == nil; patience = min(2*patience, 30*time.Second) {
		try, giveUp := context.WithCancel(ctx)
		timer := time.AfterFunc(patience, giveUp)
		var failure error
		watched := f
		watched.Replace = func(all []*T) {
			timer.Reset(patience)
			f.Replace(all)
		}
		watched.Health = func(err error) {
			if failure = err; err == nil {
				timer.Stop()
			}
			f.Health(err)
		}
		kube.Follow(try, r, options, watched)
		timer.Stop()
		giveUp()
		if failure == nil && ctx.Err() == nil {
			f.Health(errNoAnswer)
		}
	}
}
