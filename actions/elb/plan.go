package elb

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
)

func (j *job) plan(ctx context.Context) (p engine.Plan, err error) {
	j.ids, err = j.currentIDs(ctx)
	j.fail(err)
	j.find(ctx, func(at place, mine map[target]state) error {
		var targets []string
		for t, s := range mine {
			text := t.id
			if t.port != 0 {
				text += fmt.Sprintf(" port %d", t.port)
			}
			if s == draining {
				text += " (draining already)"
			}
			targets = append(targets, text)
		}
		slices.Sort(targets)
		j.mu.Lock()
		defer j.mu.Unlock()
		p.Details = append(p.Details, at.name+": "+strings.Join(targets, ", "))
		return nil
	})
	slices.Sort(p.Details)
	p.Warnings = j.scopeWarnings()
	if warning := j.replacementWarning(ctx, len(p.Details)); warning != "" {
		p.Warnings = append(p.Warnings, warning)
	}
	p.Summary = fmt.Sprintf("deregister from %d of the %d load balancers in scope", len(p.Details), j.inScope)
	if j.call.Node.Name != "" {
		p.Summary = "label the Node " + corev1.LabelNodeExcludeBalancers + ", then " + p.Summary
	}
	if j.config.Wait && len(p.Details) > 0 {
		p.Summary += ", and wait for connections to drain"
	}
	return p, j.failure(ctx)
}
