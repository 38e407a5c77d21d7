package instance

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	rig "github.com/lastcall-dev/lastcall/test/fakes/metadatatest"
	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

// group is Auto Scaling with at most one instance, whose state is empty once it has left.
type group struct {
	state    string
	refusals []http.HandlerFunc
	// decrements has ShouldDecrementDesiredCapacity of each termination.
	decrements []string
}

func refuse(status int, code, message string) http.HandlerFunc {
	return wire.Reply(status, fmt.Sprintf("<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", code, message))
}

func (g *group) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	action, result := r.FormValue("Action"), ""
	switch {
	case action == "DescribeAutoScalingInstances" && g.state == "":
	case action == "DescribeAutoScalingInstances":
		result = "<AutoScalingInstances><member><InstanceId>i-0abc</InstanceId><AutoScalingGroupName>workers</AutoScalingGroupName>" +
			"<LifecycleState>" + g.state + "</LifecycleState></member></AutoScalingInstances>"
	case len(g.refusals) > 0:
		g.refusals[0](w, r)
		g.refusals = g.refusals[1:]
		return
	case action == "TerminateInstanceInAutoScalingGroup" && r.FormValue("InstanceId") == "i-0abc":
		g.state, g.decrements = "Terminating:Wait", append(g.decrements, r.FormValue("ShouldDecrementDesiredCapacity"))
		result = "<Activity><StatusCode>InProgress</StatusCode></Activity>"
	}
	wire.Reply(200, fmt.Sprintf("<%sResponse><%[1]sResult>%s</%[1]sResult></%[1]sResponse>", action, result))(w, r)
}

func TestEC2InstanceIsTerminatedThroughItsGroup(t *testing.T) {
	busy := refuse(400, "ScalingActivityInProgress", "wait")
	tests := map[string]struct {
		group         group
		config        string
		notReady      bool
		result, fault string
		decrements    []string
	}{
		"keeps its size": {group: group{state: "InService"}, result: resultTerminated, decrements: []string{"false"}},
		"shrinks":        {group: group{state: "InService"}, config: `{"shrink":true}`, result: resultTerminated, decrements: []string{"true"}},
		"after an outage": {
			group:  group{state: "InService", refusals: []http.HandlerFunc{wire.Hang, wire.Reply(503, ""), busy}},
			result: resultTerminated, decrements: []string{"false"},
		},
		"already terminating": {group: group{state: "Terminating:Wait"}, result: resultGone},
		"already gone":        {notReady: true, result: resultGone},
		"running in no group": {fault: "outside any Auto Scaling group"},
		"at its minimum size": {
			group: group{state: "InService", refusals: []http.HandlerFunc{refuse(400, "ValidationError", "would violate min size")}},
			fault: "min size",
		},
		"denied": {
			group: group{state: "InService", refusals: []http.HandlerFunc{refuse(403, "AccessDenied", "no")}},
			fault: "autoscaling:TerminateInstanceInAutoScalingGroup",
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, _ := rig.Deps(t, http.NotFoundHandler())
				d.AWS.Use(aws.Config{
					Region: "us-east-1", BaseEndpoint: aws.String("http://127.0.0.1:1"), Credentials: aws.AnonymousCredentials{},
					HTTPClient: &http.Client{Transport: wire.Transport{Handler: &test.group}},
				})
				node := engine.Node{Name: "custom", ProviderID: "aws:///us-east-1a/i-0abc", Ready: !test.notReady}
				step := depstest.NewStep(t, engine.Event{InstanceID: "i-0abc", Deadline: time.Now().Add(time.Hour)}, node)
				got, err := attempts(t, Terminate(d), step, cmp.Or(test.config, `{}`))
				rig.WantError(t, err, test.fault)
				if got != test.result || !slices.Equal(test.group.decrements, test.decrements) {
					t.Errorf("got %q, after terminations with decrement %v", got, test.group.decrements)
				}
				if got == resultTerminated {
					test.group.state = ""
					if again, err := attempts(t, Terminate(d), step, `{}`); again != got || err != nil {
						t.Errorf("run again once the instance has left, got %q, %v", again, err)
					}
				}
			})
		})
	}
}
