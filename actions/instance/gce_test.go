package instance

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
	rig "github.com/lastcall-dev/lastcall/test/fakes/metadatatest"
	"github.com/lastcall-dev/lastcall/test/standin/gce"
	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

const (
	zone     = "us-central1-a"
	zonal    = "zones/" + zone + "/instanceGroupManagers/pool"
	regional = "regions/us-central1/instanceGroupManagers/pool"
	keep     = `{"endpoint":"http://127.0.0.1:1"}`
	shrink   = `{"endpoint":"http://127.0.0.1:1/compute/v1/","shrink":true}`
)

// world is a VM named "vm", its Node, and a step that is about to terminate it.
type world struct {
	action   *engine.Action
	t        *testing.T
	deps     *deps.Deps
	api      *gce.Compute
	metadata *gce.Metadata
	step     *depstest.Step
	// mishaps befall the next requests that change something, one each.
	mishaps []roundTrip
}

type roundTrip func(*http.Request) (*http.Response, error)

func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet && len(w.mishaps) > 0 {
		next := w.mishaps[0]
		w.mishaps = w.mishaps[1:]
		return next(r)
	}
	return wire.Transport{Handler: w.api}.RoundTrip(r)
}

func answer(h http.HandlerFunc) roundTrip { return wire.Transport{Handler: h}.RoundTrip }

func onGCE(t *testing.T, name string, test func(*testing.T, *world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := &world{t: t, api: gce.NewCompute(40 * time.Second), metadata: gce.NewMetadata("project", zone, "vm")}
			w.deps, _ = rig.Deps(t, w.metadata)
			google := newGoogleClient(w.deps.Metadata.GCE())
			google.http.Transport = w
			w.action = define(w.deps, func() *googleClient { return google })
			event := engine.Event{InstanceID: "vm", NoticeTime: time.Now(), Deadline: time.Now().Add(10 * time.Minute)}
			w.step = depstest.NewStep(t, event, engine.Node{Name: "custom", ProviderID: "gce://project/" + zone + "/vm"})
			test(t, w)
		})
	})
}

func (w *world) add(group string) gce.VM {
	then := time.Now().Add(-time.Hour)
	return w.api.Add(gce.VM{Zone: zone, Name: "vm", Group: group, Created: then, Started: then})
}

// attempts tries as the runner does, and returns the result.
func attempts(t *testing.T, action *engine.Action, step *depstest.Step, config string) (string, error) {
	for {
		raw, err := step.Run(t.Context(), action, config)
		if retry, after := engine.Retryable(err); err != nil && retry && time.Now().Before(step.Deadlines().Step) {
			time.Sleep(max(after, time.Second))
			continue
		}
		var got outputs
		if raw != nil {
			rig.WantError(t, json.Unmarshal(raw, &got), "")
		}
		return got.Result, err
	}
}

func (w *world) want(config, result string, operations int) {
	w.t.Helper()
	got, err := attempts(w.t, w.action, w.step, config)
	if err != nil || got != result || w.api.Operations() != operations {
		w.t.Fatalf("got %q, %v after %d operations; want %q after %d", got, err, w.api.Operations(), result, operations)
	}
}

func TestVMIsGoneWhenTheStepEnds(t *testing.T) {
	tests := map[string]struct {
		group, config, plan string
		replaced            bool
	}{
		"plain":             {"", keep, "", false},
		"plain with shrink": {"", shrink, "", false},
		"zonal":             {zonal, keep, ", which pool will replace", true},
		"regional":          {regional, keep, ", which pool will replace", true},
		"zonal, shrunk":     {zonal, shrink, ", and shrink pool by one", false},
		"regional, shrunk":  {regional, shrink, ", and shrink pool by one", false},
	}
	for name, test := range tests {
		onGCE(t, name, func(t *testing.T, w *world) {
			old := w.add(test.group)
			plan, err := w.action.Plan(t.Context(), w.step.Call, json.RawMessage(test.config))
			if err != nil || plan.Summary != "delete VM vm in "+zone+test.plan || w.api.Operations() != 0 {
				t.Errorf("planned %+v, %v", plan, err)
			}
			w.want(test.config, resultTerminated, 1)
			if now := w.api.VM("vm"); now.ID == old.ID || (now.ID != "") != test.replaced {
				t.Errorf("the name now belongs to %+v", now)
			}
			if size := w.api.TargetSize(test.group); test.group != "" && (size == 1) != test.replaced {
				t.Errorf("the group's size is %d", size)
			}
			// A crash before the step is recorded as finished runs it again.
			w.want(test.config, resultTerminated, 1)
		})
	}
}

func TestDeleteOutlastsATimeoutADNSFailureAndA503(t *testing.T) {
	onGCE(t, "in that order", func(t *testing.T, w *world) {
		w.add("")
		w.mishaps = []roundTrip{
			answer(wire.Hang),
			func(r *http.Request) (*http.Response, error) {
				return nil, &net.DNSError{Err: "no such host", Name: r.URL.Host, IsNotFound: true}
			},
			answer(gce.Refuse(503, "backendError")),
		}
		w.want(keep, resultTerminated, 1)
		if len(w.mishaps) > 0 || w.api.VM("vm").ID != "" {
			t.Errorf("%d mishaps are left, and the VM is %+v", len(w.mishaps), w.api.VM("vm"))
		}
	})
}

func TestPassingRefusalsAreRetried(t *testing.T) {
	for reason, status := range map[string]int{"rateLimitExceeded": 403, "resourceNotReady": 400, "tooMany": 429, "authError": 401} {
		onGCE(t, reason, func(t *testing.T, w *world) {
			w.add("")
			w.mishaps = []roundTrip{answer(gce.Refuse(status, reason))}
			w.want(keep, resultTerminated, 1)
			if tokens := w.metadata.Requests(gce.TokenKey); (tokens == 2) != (status == 401) {
				t.Errorf("fetched %d tokens", tokens)
			}
		})
	}
	onGCE(t, "an operation's own", func(_ *testing.T, w *world) {
		w.add("")
		w.api.FailNextOperation("INTERNAL_ERROR")
		w.want(keep, resultTerminated, 2)
	})
}

func TestLostReplyDoesNotDeleteTwice(t *testing.T) {
	lose := func(w *world, after time.Duration) {
		w.mishaps = []roundTrip{func(r *http.Request) (*http.Response, error) {
			if response, err := w.RoundTrip(r); err == nil {
				_ = response.Body.Close()
			}
			time.Sleep(after)
			return nil, context.DeadlineExceeded
		}}
	}
	onGCE(t, "the group shrinks by one", func(t *testing.T, w *world) {
		w.add(zonal)
		lose(w, 0)
		w.want(shrink, resultTerminated, 1)
		if size := w.api.TargetSize(zonal); size != 0 {
			t.Errorf("the group's size is %d", size)
		}
	})
	onGCE(t, "the successor is up by the retry", func(_ *testing.T, w *world) {
		w.add(zonal)
		lose(w, time.Minute)
		w.want(keep, resultReplaced, 1)
	})
}

func TestSuccessorIsNeverTouched(t *testing.T) {
	tests := map[string]func(*world){
		"created after the event": func(w *world) {
			w.api.Add(gce.VM{Zone: zone, Name: "vm", Created: time.Now().Add(time.Second)})
		},
		"started after the event": func(w *world) {
			w.api.Add(gce.VM{Zone: zone, Name: "vm", Started: time.Now().Add(time.Second)})
		},
		"not the VM that GKE names": func(w *world) {
			w.step.Call.Node.Annotations = map[string]string{gkeInstanceID: w.add(zonal).ID}
			w.add(zonal)
		},
		"not the VM of the first attempt": func(w *world) {
			w.add(zonal)
			w.mishaps = []roundTrip{answer(func(rw http.ResponseWriter, r *http.Request) {
				w.add(zonal)
				wire.Reply(503, "")(rw, r)
			})}
		},
	}
	for name, arrange := range tests {
		onGCE(t, name, func(_ *testing.T, w *world) {
			arrange(w)
			w.want(keep, resultReplaced, 0)
		})
	}
}

func TestAlreadyGoneIsSuccess(t *testing.T) {
	onGCE(t, "no such VM", func(_ *testing.T, w *world) { w.want(keep, resultGone, 0) })
}

func TestLastingFaultsFailAtOnceAndSayWhy(t *testing.T) {
	tests := map[string]func(*world){
		"grant the IAM permission compute.instances.delete": func(w *world) { w.mishaps = []roundTrip{answer(gce.Refuse(403, "forbidden"))} },
		"protected against deletion":                        func(w *world) { w.api.Add(gce.VM{Zone: zone, Name: "vm", Protected: true}) },
		"RESOURCE_IN_USE: the VM was not deleted":           func(w *world) { w.api.FailNextOperation("RESOURCE_IN_USE") },
		"check the endpoint setting":                        func(w *world) { w.api.Override("/vm", http.NotFound) },
		"only gce:// and aws://":                            func(w *world) { w.step.Call.Node.ProviderID = "kind://docker/vm" },
	}
	for fault, arrange := range tests {
		onGCE(t, fault, func(t *testing.T, w *world) {
			w.add("")
			arrange(w)
			_, err := attempts(t, w.action, w.step, keep)
			rig.WantError(t, err, fault)
			if retry, _ := engine.Retryable(err); retry || w.api.VM("vm").ID == "" {
				t.Errorf("retry is %v, and the VM is %+v", retry, w.api.VM("vm"))
			}
		})
	}
}

func TestCredentialsAreAtHandBeforeTheyAreNeeded(t *testing.T) {
	for providerID, warms := range map[string]bool{"gce://project/" + zone + "/vm": true, "kind://docker/vm": false} {
		onGCE(t, providerID, func(t *testing.T, w *world) {
			cluster := kubetest.New()
			cluster.AddNode("custom", func(n *corev1.Node) { n.Spec.ProviderID = providerID })
			withNodes, _ := depstest.New(t, cluster.Client())
			w.deps.Nodes = withNodes.Nodes
			depstest.Go(t, func(ctx context.Context) { w.action.Warm(ctx, json.RawMessage(keep)) })
			rig.Pass(90 * time.Minute)
			if n := w.metadata.Requests(gce.TokenKey); (n == 2) != warms || (n == 0) == warms {
				t.Fatalf("fetched %d tokens in an hour and a half", n)
			}
			if warms {
				w.metadata.Override(gce.TokenKey, wire.Hang)
				w.api.Add(gce.VM{Zone: zone, Name: "vm"})
				w.step.Move(time.Now().Add(time.Minute), time.Time{})
				w.want(keep, resultTerminated, 1)
			}
		})
	}
}

func TestCredentialsFileComesBeforeTheMetadataServer(t *testing.T) {
	onGCE(t, "authorized user", func(t *testing.T, w *world) {
		file := filepath.Join(t.TempDir(), "credentials.json")
		content := `{"type":"authorized_user","client_id":"id","client_secret":"dummy","refresh_token":"dummy","token_uri":"http://127.0.0.1:1/token"}`
		rig.WantError(t, os.WriteFile(file, []byte(content), 0o600), "")
		t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", file)
		w.api.Override("/token", wire.Reply(200, `{"access_token":"`+gce.AccessToken+`","expires_in":3600}`))
		w.add("")
		w.want(keep, resultTerminated, 1)
		if n := w.metadata.Requests(""); n != 0 {
			t.Errorf("asked the metadata server %d times", n)
		}
	})
}

func FuzzComputeReplies(f *testing.F) {
	f.Add([]byte(`{"error":{"message":"no","errors":[{"reason":"notFound","code":"INTERNAL_ERROR"}]}}`))
	f.Add([]byte(`{"id":"1","metadata":{"items":[{"key":"created-by","value":"projects/1/` + regional + `"}]}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		if refusal := parseRefusal(404, body); refusal.message == "" || notFound(refusal) && !json.Valid(body) {
			t.Errorf("got %+v", refusal)
		}
		var m machine
		if json.Unmarshal(body, &m) == nil {
			if place, name := m.group(); name != "" && !operationPath.MatchString(place+"/operations/"+name) {
				t.Errorf("%q and %q are not safe in a path", place, name)
			}
		}
		var op operation
		if json.Unmarshal(body, &op) == nil && op.failure() != nil && len(op.Error.Errors) == 0 {
			t.Errorf("%+v failed without an error", op)
		}
	})
}
