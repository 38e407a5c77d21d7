package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

// report is the body of the pipelines' webhook.
type report struct {
	Instance, Node, Run, Worked string
	Type                        engine.EventType
	Outcome                     engine.Outcome
}

// reports returns the webhooks that were accepted.
func (w *world) reports() (reports []report) {
	for _, call := range w.webhook.Calls() {
		var r report
		// One that cannot be read counts as missing.
		if !call.Refused && json.Unmarshal(call.Body, &r) == nil {
			reports = append(reports, r)
		}
	}
	return reports
}

// evidence is what the kubelet, the cloud and the webhook's receiver saw of one machine.
type evidence struct {
	*machine
	fates   []lab.Fate
	hooks   []standin.Action
	reports []report
}

func (w *world) gather(machines []*machine) (all []evidence) {
	reports := map[string][]report{}
	for _, r := range w.reports() {
		reports[r.Instance] = append(reports[r.Instance], r)
	}
	for _, m := range machines {
		e := evidence{machine: m, hooks: w.cloud.Actions(m.instance), reports: reports[m.instance]}
		for _, pod := range m.pods {
			e.fates = append(e.fates, w.plane.Kubelet.Fate(pod))
		}
		all = append(all, e)
	}
	return all
}

// judge returns each promise that was broken.
func judge(all []evidence) (problems []string) {
	for _, e := range all {
		for _, problem := range slices.Concat(e.judgePods(), e.judgeHook(), e.judgeRuns()) {
			problems = append(problems, fmt.Sprintf("%s (%s, %s): %s", e.name, e.instance, e.kind.name, problem))
		}
		if n := e.drainingAtOnce(all); n > limit {
			problems = append(problems, fmt.Sprintf("%s (%s): it made %d machines of %s draining at once", e.name, e.instance, n, e.group))
		}
	}
	return problems
}

// emptied is when the last pod exited. The kubelet learns later that it has left the API.
func (e evidence) emptied() (last time.Time) {
	for i, fate := range e.fates {
		if exit := fate.Signalled.Add(e.stopTimes[i]); exit.After(last) {
			last = exit
		}
	}
	return last
}

func (e evidence) judgePods() (problems []string) {
	for i, fate := range e.fates {
		switch {
		case fate.Gone.IsZero():
			problems = append(problems, "pod "+fate.Name+" was left behind")
		case fate.Grace < e.stopTimes[i]:
			problems = append(problems, "pod "+fate.Name+" had no time to stop")
		case i == 0 && fate.Signalled.Before(e.opened):
			problems = append(problems, "pod "+fate.Name+" was stopped against its budget")
		}
	}
	if took := e.emptied().Sub(e.noticed); e.spot && took > spotNotice {
		problems = append(problems, fmt.Sprintf("it was emptied %s after the notice", took.Round(time.Second)))
	}
	return problems
}

func (e evidence) judgeHook() []string {
	switch {
	case !e.hook:
		return nil
	case e.hooks[0].TimedOut:
		return []string{"its hook timed out"}
	case e.hooks[0].Result != "CONTINUE":
		return []string{"its hook was not completed"}
	case e.hooks[0].Ended.Before(e.emptied()):
		return []string{"its hook was completed before its pods had exited"}
	}
	return nil
}

// judgeRuns allows a webhook to be repeated, since steps are at-least-once, but not a whole run on a Node.
func (e evidence) judgeRuns() (problems []string) {
	for _, event := range e.events() {
		fail := func(format string, args ...any) {
			problems = append(problems, string(event)+" "+fmt.Sprintf(format, args...))
		}
		runs := slices.DeleteFunc(slices.Clone(e.runs), func(run engine.RunRecord) bool { return run.Event.Type != event })
		switch {
		case !e.joined:
		case len(runs) != 1:
			fail("has %d recorded runs", len(runs))
			continue
		case runs[0].Progress.Outcome != e.outcome() || runs[0].Progress.Finished.IsZero():
			fail("is recorded as %s, outcome %q: %s", runs[0].Progress.State, runs[0].Progress.Outcome, runs[0].Progress.Message)
		}
		reported := false
		for _, r := range e.reports {
			// A message that outlives its Node is handled as for any instance without one.
			if r.Type != event || e.joined && r.Node == "" {
				continue
			}
			if e.joined && r.Run != runs[0].ID {
				fail("had a second run, %s", r.Run)
			}
			if e.joined && r.Outcome != e.outcome() {
				fail("was reported as %s", r.Outcome)
			}
			reported = reported || r.Outcome == e.outcome() && r.Worked == e.instance
		}
		if !reported {
			fail("has no webhook that tells of its outcome and the plugin's output")
		}
	}
	return problems
}

// firstSignal is zero if no pod was signalled.
func (e evidence) firstSignal() (first time.Time) {
	for _, fate := range e.fates {
		if first.IsZero() || !fate.Signalled.IsZero() && fate.Signalled.Before(first) {
			first = fate.Signalled
		}
	}
	return first
}

// drainingAtOnce counts the scale-ins of the group that were under way when this one began. A spot notice waits for no slot.
func (e evidence) drainingAtOnce(all []evidence) (n int) {
	began := e.firstSignal()
	if e.kind != scaleIn || began.IsZero() {
		return 0
	}
	for _, other := range all {
		if other.kind == scaleIn && other.group == e.group && !other.firstSignal().After(began) && other.hooks[0].Ended.After(began) {
			n++
		}
	}
	return n
}
