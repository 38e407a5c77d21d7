package historycmd

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/runview"
	"github.com/lastcall-dev/lastcall/engine"
)

// group is the runs that have something in common.
type group struct {
	Name string `json:"name"`
	Runs int    `json:"runs"`
	// Failed counts the runs that ended in failure, timeout or lost.
	Failed             int     `json:"failed"`
	Pods               int     `json:"pods"`
	Hurt               int     `json:"hurt"`
	LongestStopSeconds float64 `json:"longestStopSeconds"`
}

// sum has the group with the most runs first, or for workloads that with the most pods hurt.
func sum(rows []row, by string) []group {
	groups := map[string]group{}
	add := func(name string, r row, pods []runview.Fate, count, hurt int) {
		g := groups[name]
		g.Name, g.Runs, g.Pods, g.Hurt = name, g.Runs+1, g.Pods+count, g.Hurt+hurt
		if r.Outcome == engine.Failure || r.Outcome == engine.Timeout || r.Outcome == engine.Lost {
			g.Failed++
		}
		for _, pod := range pods {
			g.LongestStopSeconds = max(g.LongestStopSeconds, pod.StopSeconds)
		}
		groups[name] = g
	}
	for _, r := range rows {
		if by != "workload" {
			add(map[string]string{
				"instance-type": r.InstanceType, "zone": r.Zone, "node": r.Node, "event": string(r.Event), "outcome": string(r.Outcome),
				"day": r.Started.Local().Format(time.DateOnly),
			}[by], r, r.Pods, r.PodCount, r.HurtCount)
			continue
		}
		workloads := map[string][]runview.Fate{}
		for _, pod := range r.Pods {
			name := pod.Namespace + "/" + cmp.Or(pod.Workload, "Pod/"+pod.Name)
			workloads[name] = append(workloads[name], pod)
		}
		for name, pods := range workloads {
			add(name, r, pods, len(pods), countHurt(pods))
		}
	}
	return append([]group{}, slices.SortedFunc(maps.Values(groups), func(a, b group) int {
		switch by {
		case "day":
			return cmp.Compare(b.Name, a.Name)
		case "workload":
			return cmp.Or(cmp.Compare(b.Hurt, a.Hurt), cmp.Compare(b.Runs, a.Runs), cmp.Compare(a.Name, b.Name))
		}
		return cmp.Or(cmp.Compare(b.Runs, a.Runs), cmp.Compare(a.Name, b.Name))
	})...)
}
