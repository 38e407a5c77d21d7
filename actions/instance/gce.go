package instance

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/lastcall-dev/lastcall/engine"
)

// gkeInstanceID is the annotation in which GKE says which VM a Node belongs to.
const gkeInstanceID = "container.googleapis.com/instance_id"

var operationPath = regexp.MustCompile(`^(zones|regions)/[a-z0-9-]+/operations/[\w-]+$`)

// vm is a Compute Engine VM. Its name can pass to a successor at any time, so
// each attempt looks at who has the name before it asks for anything.
type vm struct {
	api        compute
	call       *engine.Call
	zone, name string
	shrink     bool

	progress
}

// progress is what attempts remember for each other.
type progress struct {
	// ID is the VM's number, which a successor does not share.
	ID    string `json:"id"`
	Group string `json:"group,omitempty"`
	// Operation is the path of the operation that is under way.
	Operation string `json:"operation,omitempty"`
	// Failures counts operations that failed. Each needs a new request id, or the API repeats its answer.
	Failures int `json:"failures,omitempty"`
}

func (v *vm) path() string {
	return "zones/" + url.PathEscape(v.zone) + "/instances/" + url.PathEscape(v.name)
}

// find returns the VM, or else what has become of it.
func (v *vm) find(ctx context.Context) (m *machine, result string, err error) {
	m = &machine{}
	err = v.api.do(ctx, request{permission: "compute.instances.get", method: http.MethodGet, path: v.path()}, m)
	switch {
	case notFound(err):
		return nil, resultGone, nil
	case err != nil:
		return nil, "", err
	case m.ID == "":
		return nil, "", fmt.Errorf("GET %s: the reply has no id: check the endpoint setting", v.path())
	case v.successor(m):
		return nil, resultReplaced, nil
	}
	return m, "", nil
}

func (v *vm) successor(m *machine) bool {
	for _, id := range []string{v.ID, v.call.Node.Annotations[gkeInstanceID]} {
		if id != "" && id != m.ID {
			return true
		}
	}
	for _, known := range []time.Time{v.call.Event.NoticeTime, v.call.Run.Started} {
		if !known.IsZero() && (m.Created.After(known) || m.Started.After(known)) {
			return true
		}
	}
	return false
}

func (v *vm) terminate(ctx context.Context) (outputs, error) {
	if !v.call.Recall(&v.progress) {
		v.progress = progress{}
	}
	result, err := v.remove(ctx)
	if err != nil {
		return outputs{Group: v.Group}, fmt.Errorf("deleting VM %s: %w", v.name, err)
	}
	return outputs{result, v.Group}, nil
}

func (v *vm) remove(ctx context.Context) (result string, err error) {
	var op operation
	if !operationPath.MatchString(v.Operation) {
		m, result, err := v.find(ctx)
		if m == nil {
			return result, err
		}
		if op, err = v.ask(ctx, m); err != nil {
			return v.unlessGone(ctx, err)
		}
	}
	v.call.Progress("waiting for Compute Engine to delete " + v.name)
	if err := v.follow(ctx, op); err != nil {
		return "", err
	}
	// A group's operation is done as soon as the deletion is scheduled.
	return resultTerminated, until(ctx, "the VM to go", func() (bool, error) {
		m, _, err := v.find(ctx)
		return m == nil, err
	})
}

// unlessGone gives a refusal another look, since somebody else may be deleting the VM.
func (v *vm) unlessGone(ctx context.Context, refusal error) (string, error) {
	if retry, _ := engine.Retryable(refusal); retry {
		return "", refusal
	}
	m, result, err := v.find(ctx)
	switch {
	case m == nil:
		return result, err
	case m.Status == "STOPPING":
		return "", errors.New("the VM is stopping, and meanwhile: " + refusal.Error())
	}
	return "", refusal
}

// ask starts the deletion. A group takes a plain delete for a failure and
// replaces the VM, whereas deleting through the group lowers its size.
func (v *vm) ask(ctx context.Context, m *machine) (op operation, err error) {
	place, group := m.group()
	v.ID, v.Group = m.ID, group
	if err := v.call.Remember(ctx, v.progress); err != nil {
		return op, err
	}
	r := request{permission: "compute.instances.delete", method: http.MethodDelete, path: v.path()}
	if v.shrink && group != "" {
		r = request{permission: "compute.instanceGroupManagers.update", method: http.MethodPost, path: place + "/instanceGroupManagers/" + group + "/deleteInstances"}
		if r.body, err = json.Marshal(map[string][]string{"instances": {v.path()}}); err != nil {
			return op, err
		}
	} else {
		place = "zones/" + v.zone
	}
	// With the same id, a request whose reply was lost is not carried out twice.
	id := uuid.NewHash(sha256.New(), uuid.NameSpaceURL, fmt.Appendf(nil, "%s %s %s %d", v.call.IdempotencyKey, r.path, m.ID, v.Failures), 4)
	r.query = url.Values{"requestId": {id.String()}}
	if err := v.api.do(ctx, r, &op); err != nil {
		return op, err
	}
	v.Operation = place + "/operations/" + op.Name
	if !operationPath.MatchString(v.Operation) {
		return op, fmt.Errorf("%s %s: the reply names no operation", r.method, r.path)
	}
	return op, v.call.Remember(ctx, v.progress)
}

// follow waits for the operation to end, starting from what is known of it.
func (v *vm) follow(ctx context.Context, op operation) error {
	r := request{permission: "compute.zoneOperations.get", method: http.MethodGet, path: v.Operation}
	if strings.HasPrefix(v.Operation, "regions/") {
		r.permission = "compute.regionOperations.get"
	}
	err := until(ctx, v.Operation, func() (bool, error) {
		if op.Status == "DONE" {
			return true, nil
		}
		err := v.api.do(ctx, r, &op)
		return op.Status == "DONE", err
	})
	switch {
	case notFound(err):
		err = fmt.Errorf("the API no longer knows %s", v.Operation)
	case err != nil:
		return err
	default:
		if err = op.failure(); err == nil {
			return nil
		}
	}
	v.Operation = ""
	v.Failures++
	return errors.Join(err, v.call.Remember(ctx, v.progress))
}

func (v *vm) plan(ctx context.Context) (engine.Plan, error) {
	m, result, err := v.find(ctx)
	if m == nil {
		return engine.Plan{Summary: "do nothing, since VM " + v.name + " is " + result}, err
	}
	plan := engine.Plan{Summary: "delete VM " + v.name + " in " + v.zone}
	if _, group := m.group(); group != "" {
		plan.Summary += sizeNote(group, v.shrink)
	} else {
		plan.Warnings = append(plan.Warnings, "the VM is in no managed group, so nothing will replace it")
	}
	if m.Guarded {
		plan.Warnings = append(plan.Warnings, "the VM has deletion protection, so the step will fail")
	}
	return plan, nil
}
