package gce

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

// VM is a Compute Engine instance.
type VM struct {
	Zone, Name string
	// ID is given by [Compute.Add].
	ID               string
	Created, Started time.Time
	// Group is "zones/ZONE/instanceGroupManagers/NAME", the same under "regions/REGION", or empty.
	Group     string
	Protected bool
}

// Compute is the part of the Compute Engine API that deletes VMs, for any project.
type Compute struct {
	wire.Faults
	routes *http.ServeMux
	takes  time.Duration

	mu         sync.Mutex
	serial     int
	vms        map[string]VM
	sizes      map[string]int
	operations map[string]*operation
	requests   map[string]*operation
	failNext   string
}

// operation is a deletion. It is done at one time, and its VM goes at another.
type operation struct {
	name       string
	vm         VM
	shrink     bool
	done, gone time.Time
	failure    string
}

// NewCompute returns an API without VMs, in which a deletion takes the given time.
func NewCompute(takes time.Duration) *Compute {
	c := &Compute{
		routes: http.NewServeMux(), takes: takes, vms: map[string]VM{}, sizes: map[string]int{},
		operations: map[string]*operation{}, requests: map[string]*operation{},
	}
	const place = " /compute/v1/projects/{project}/{kind}/{place}/"
	c.routes.HandleFunc("GET"+place+"instances/{name}", c.get)
	c.routes.HandleFunc("DELETE"+place+"instances/{name}", c.delete)
	c.routes.HandleFunc("POST"+place+"instanceGroupManagers/{name}/deleteInstances", c.deleteMember)
	c.routes.HandleFunc("GET"+place+"operations/{name}", c.operation)
	return c
}

// Add creates a VM with a new ID, in place of any of its name, and returns it.
func (c *Compute) Add(vm VM) VM {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, replaces := c.vms[vm.Name]; !replaces {
		c.sizes[vm.Group]++
	}
	return c.add(vm)
}

func (c *Compute) add(vm VM) VM {
	c.serial++
	vm.ID = strconv.Itoa(7_000_000 + c.serial)
	c.vms[vm.Name] = vm
	return vm
}

// VM returns the VM that has a name now, or the zero VM.
func (c *Compute) VM(name string) VM {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settle()
	return c.vms[name]
}

// TargetSize returns the size of a [VM.Group].
func (c *Compute) TargetSize(group string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sizes[group]
}

// Operations counts the deletions that were started.
func (c *Compute) Operations() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.operations)
}

// FailNextOperation makes the next operation end with this error code, and leave its VM.
func (c *Compute) FailNextOperation(code string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failNext = code
}

// Refuse answers with an error in the API's form.
func Refuse(status int, reason string) http.HandlerFunc {
	return wire.Reply(status, fmt.Sprintf(`{"error":{"code":%d,"message":%q,"errors":[{"reason":%[2]q}]}}`, status, reason))
}

func (c *Compute) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if c.Intercept(w, r) {
		return
	}
	if r.Header.Get("Authorization") != "Bearer "+AccessToken {
		Refuse(http.StatusUnauthorized, "authError")(w, r)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settle()
	c.routes.ServeHTTP(w, r)
}

// settle removes the VMs whose time has come. A group that keeps its size makes another of the same name.
func (c *Compute) settle() {
	for _, op := range c.operations {
		if op.failure != "" || time.Now().Before(op.gone) || c.vms[op.vm.Name].ID != op.vm.ID {
			continue
		}
		delete(c.vms, op.vm.Name)
		if successor := op.vm; successor.Group != "" && !op.shrink {
			successor.Created, successor.Started = op.gone, op.gone
			c.add(successor)
		}
	}
}

func placeOf(r *http.Request) string { return r.PathValue("kind") + "/" + r.PathValue("place") }

func (c *Compute) named(w http.ResponseWriter, r *http.Request) (VM, bool) {
	vm, found := c.vms[r.PathValue("name")]
	if found = found && placeOf(r) == "zones/"+vm.Zone; !found {
		Refuse(http.StatusNotFound, "notFound")(w, r)
	}
	return vm, found
}

func (c *Compute) get(w http.ResponseWriter, r *http.Request) {
	vm, found := c.named(w, r)
	if !found {
		return
	}
	items := []map[string]string{{"key": "startup-script", "value": "true"}}
	if vm.Group != "" {
		items = append(items, map[string]string{"key": "created-by", "value": "projects/123456789012/" + vm.Group})
	}
	_ = json.NewEncoder(w).Encode(map[string]any{
		"id": vm.ID, "name": vm.Name, "status": "RUNNING", "deletionProtection": vm.Protected,
		"creationTimestamp": vm.Created, "lastStartTimestamp": vm.Started, "metadata": map[string]any{"items": items},
	})
}

func (c *Compute) delete(w http.ResponseWriter, r *http.Request) {
	if c.repeat(w, r) {
		return
	}
	switch vm, found := c.named(w, r); {
	case vm.Protected:
		Refuse(http.StatusBadRequest, "protected against deletion")(w, r)
	case found:
		c.start(w, r, &operation{vm: vm, done: time.Now().Add(c.takes)})
	}
}

func (c *Compute) deleteMember(w http.ResponseWriter, r *http.Request) {
	if c.repeat(w, r) {
		return
	}
	group := placeOf(r) + "/instanceGroupManagers/" + r.PathValue("name")
	var body struct{ Instances []string }
	if json.NewDecoder(r.Body).Decode(&body) != nil || len(body.Instances) != 1 {
		Refuse(http.StatusBadRequest, "invalid")(w, r)
		return
	}
	vm := c.vms[path.Base(body.Instances[0])]
	if vm.Group != group || !strings.HasSuffix(body.Instances[0], "zones/"+vm.Zone+"/instances/"+vm.Name) {
		Refuse(http.StatusBadRequest, "memberNotFound")(w, r)
		return
	}
	c.sizes[group]--
	c.start(w, r, &operation{vm: vm, shrink: true, done: time.Now().Add(c.takes / 10)})
}

// repeat answers a request whose id is known with the operation that it started.
func (c *Compute) repeat(w http.ResponseWriter, r *http.Request) bool {
	op := c.requests[r.URL.Query().Get("requestId")]
	if op != nil {
		op.write(w)
	}
	return op != nil
}

func (c *Compute) start(w http.ResponseWriter, r *http.Request, op *operation) {
	c.serial++
	op.name, op.gone = "operation-"+strconv.Itoa(c.serial), time.Now().Add(c.takes)
	op.failure, c.failNext = c.failNext, ""
	c.operations[placeOf(r)+"/"+op.name] = op
	if id := r.URL.Query().Get("requestId"); id != "" {
		c.requests[id] = op
	}
	op.write(w)
}

func (c *Compute) operation(w http.ResponseWriter, r *http.Request) {
	if op := c.operations[placeOf(r)+"/"+r.PathValue("name")]; op != nil {
		op.write(w)
		return
	}
	Refuse(http.StatusNotFound, "notFound")(w, r)
}

func (op *operation) write(w http.ResponseWriter) {
	reply := map[string]any{"name": op.name, "status": "RUNNING"}
	if !time.Now().Before(op.done) {
		reply["status"] = "DONE"
		if op.failure != "" {
			reply["error"] = map[string]any{"errors": []map[string]string{{"code": op.failure, "message": "the VM was not deleted"}}}
		}
	}
	_ = json.NewEncoder(w).Encode(reply)
}
