package doctorcmd

import (
	"context"
	"errors"
	"slices"

	"github.com/lastcall-dev/lastcall/internal/prestop"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// preStop says whether new pods can get hooks. The source's own check finds a webhook that is not registered.
func (e *exam) preStop(ctx context.Context) {
	const name = "preStop hooks"
	i := slices.IndexFunc(e.handler.Sources, func(s pipelines.Source) bool { return s.Type.Name == nodeRemoval })
	if i < 0 {
		return
	}
	webhook := setting(e.handler.Sources[i].Settings, "preStopWebhook")
	switch err := prestop.CheckVersions(ctx, e.app.Deps.Kube, e.nodes); {
	case errors.Is(err, prestop.ErrTooOld) && webhook != "":
		e.add(warned, name, "off: "+err.Error(), "upgrade Kubernetes, or set the chart's preStop to none")
	case errors.Is(err, prestop.ErrTooOld):
		e.add(skipped, name, "off: "+err.Error(), "upgrade Kubernetes, and then the chart's release")
	case err != nil:
		e.add(skipped, name, err.Error(), "")
	case e.handler.Args.DryRun:
		e.add(skipped, name, "off in a dry run", "")
	case webhook == "":
		e.add(skipped, name, "off, as the source has no preStopWebhook", "set the chart's preStop to labelled or all")
	case !e.webhookReached:
		e.add(skipped, name, "they are served beside the eviction webhook, which has not been reached", "see source "+nodeRemoval)
	default:
		e.add(passed, name, "on, in the namespaces that the MutatingWebhookConfiguration "+webhook+" selects", "")
	}
}
