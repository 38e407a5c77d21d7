package surge

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

// Surger returns the action's [deps.Surger].
func Surger(d *deps.Deps) deps.Surger {
	return func(ctx context.Context, settings json.RawMessage, node engine.Node, pod *corev1.Pod, startup time.Duration) (string, error) {
		var c struct {
			placement.Filter
			MaxWait string
		}
		if err := json.Unmarshal(settings, &c); err != nil {
			return "", err
		}
		if skip, _ := placement.CompileAll("skip", c.Skip); skip.Match(pod) {
			return "the step skips it", nil
		}
		if maxWait, err := time.ParseDuration(c.MaxWait); err == nil && startup > maxWait {
			return fmt.Sprintf("a replacement takes %s, and maxWait is %s", humanize.Duration(startup), humanize.Duration(maxWait)), nil
		}
		deployment, err := d.Kube.Deployments(pod.Namespace).GetCached(ctx, kube.WorkloadOf(pod).Name)
		if err != nil {
			return "", err
		}
		template := &corev1.Pod{ObjectMeta: deployment.Spec.Template.ObjectMeta, Spec: deployment.Spec.Template.Spec}
		template.Namespace, template.Name = pod.Namespace, pod.Name
		return surge{deps: d, call: &engine.Call{Scope: engine.Scope{Node: node}}}.hazard(ctx, deployment, template)
	}
}
