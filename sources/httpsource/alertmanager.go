package httpsource

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/nodescan"
)

// nodesAtOnce is how many of a group's nodes are written at a time.
const nodesAtOnce = 8

type alert struct {
	Status, Fingerprint string
	Labels, Annotations map[string]string
	StartsAt            time.Time
}

// takeAlerts records every alert that it can. Its answer is that of the worst, and one that a retry could cure comes first.
func (s *source) takeAlerts(ctx context.Context, body []byte) (string, *refusal) {
	var group struct{ Alerts []alert }
	if json.Unmarshal(body, &group) != nil || len(group.Alerts) == 0 {
		return "", refuse(http.StatusBadRequest, "the body is not a webhook of Alertmanager's with at least one alert")
	}
	// A node whose one alert is replaced by another is not given back in between.
	slices.SortStableFunc(group.Alerts, func(a, b alert) int { return cmp.Compare(a.Status, b.Status) })
	byNode, refusals := map[string][]int{}, make([]*refusal, len(group.Alerts))
	for i, a := range group.Alerts {
		byNode[a.Labels[s.NodeLabel]] = append(byNode[a.Labels[s.NodeLabel]], i)
	}
	var recording errgroup.Group
	recording.SetLimit(nodesAtOnce)
	for _, indexes := range byNode {
		recording.Go(func() error {
			for _, i := range indexes {
				refusals[i] = s.takeAlert(ctx, group.Alerts[i])
			}
			return nil
		})
	}
	_ = recording.Wait() // the refusals have the faults
	if refusals = slices.DeleteFunc(refusals, func(r *refusal) bool { return r == nil }); len(refusals) > 0 {
		worst := slices.MaxFunc(refusals, func(a, b *refusal) int { return cmp.Compare(a.status, b.status) })
		return "", refuse(worst.status, "%d of %s not taken: %v", len(refusals), humanize.Count(len(group.Alerts), "alert"), worst.error)
	}
	return string(engine.EventAccepted), nil
}

func (s *source) takeAlert(ctx context.Context, a alert) *refusal {
	n := notice{
		Type: engine.EventType(a.Labels[s.TypeLabel]), Node: a.Labels[s.NodeLabel], ID: fmt.Sprint(a.Fingerprint, "@", a.StartsAt.Unix()),
		Description: humanize.Clip(cmp.Or(a.Annotations["summary"], a.Annotations["description"], a.Labels["alertname"]), nodescan.LongestDescription),
		Attributes:  map[string]string{}, Withdrawn: a.Status == "resolved", final: true,
		// An alert's start may move while it fires, as when Prometheus restarts.
		takesBack: func(id string) bool { return strings.HasPrefix(id, a.Fingerprint+"@") },
	}
	switch {
	case n.Type == "" || n.Node == "":
		return refuse(http.StatusBadRequest, "the alert %.70q needs the labels %s and %s", a.Labels["alertname"], s.NodeLabel, s.TypeLabel)
	case a.Fingerprint == "" || a.Status != "firing" && !n.Withdrawn:
		return refuse(http.StatusBadRequest, "the alert %.70q needs a fingerprint, and the status firing or resolved", a.Labels["alertname"])
	}
	for _, key := range slices.Concat([]string{"alertname"}, slices.Sorted(maps.Keys(a.Labels))) {
		if value := a.Labels[key]; value != "" && key != "" && key != s.NodeLabel && key != s.TypeLabel && len(key) <= nodescan.LongestKey && len(n.Attributes) < nodescan.MostAttributes {
			n.Attributes[key] = humanize.Clip(value, nodescan.LongestValue)
		}
	}
	_, refused := s.record(ctx, n)
	if refused != nil && refused.status == http.StatusNotFound && n.Withdrawn {
		// Alerts about a node are often resolved by its removal.
		return nil
	}
	return refused
}
