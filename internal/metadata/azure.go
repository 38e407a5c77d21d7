package metadata

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/internal/kube"
)

const (
	azureEventsPath  = "/metadata/scheduledevents?api-version=2020-07-01"
	azureComputePath = "/metadata/instance/compute?api-version=2021-02-01"
)

// Azure talks to the Azure Instance Metadata Service.
type Azure struct {
	client *Client
	base   string
}

// Azure returns a client of the service at endpoint, else at
// LASTCALL_AZURE_METADATA_ENDPOINT, else at its usual address.
func (c *Client) Azure(endpoint string) Azure {
	base := cmp.Or(endpoint, os.Getenv("LASTCALL_AZURE_METADATA_ENDPOINT"), "http://"+linkLocal)
	return Azure{c, strings.TrimRight(base, "/")}
}

// OpenAzure returns the service at a source's endpoint, and makes it the one that [Client.OpenedAzure] gives.
func (c *Client) OpenAzure(endpoint string) Azure {
	c.azureEndpoint = endpoint
	return c.OpenedAzure()
}

// OpenedAzure returns the service that events come from.
func (c *Client) OpenedAzure() Azure { return c.Azure(c.azureEndpoint) }

// AzureEvent is one scheduled event.
type AzureEvent struct {
	ID                string `json:"EventId"`
	Type              string `json:"EventType"`
	Status            string `json:"EventStatus"`
	Source            string `json:"EventSource"`
	ResourceType      string
	Resources         []string
	NotBefore         string
	Description       string
	DurationInSeconds json.Number
}

// Names reports whether the event concerns the VM.
func (e AzureEvent) Names(vm string) bool { return len(e.Others(vm)) < len(e.Resources) }

// Others returns the other VMs that the event concerns.
func (e AzureEvent) Others(vm string) []string {
	return slices.DeleteFunc(slices.Clone(e.Resources), func(name string) bool { return strings.EqualFold(name, vm) })
}

// Started reports whether Azure has stopped waiting.
func (e AzureEvent) Started() bool { return strings.EqualFold(e.Status, "Started") }

// Events reads the events of this VM and its neighbours.
func (a Azure) Events(ctx context.Context) ([]AzureEvent, error) {
	body, err := a.call(ctx, http.MethodGet, azureEventsPath, nil)
	var events []AzureEvent
	if err == nil {
		events, err = parseAzureEvents(body)
	}
	return events, explainAzure("reading Scheduled Events", err)
}

// Approve lets an event start now, on every VM that it names.
func (a Azure) Approve(ctx context.Context, id string) error {
	body, err := json.Marshal(map[string][]map[string]string{"StartRequests": {{"EventId": id}}})
	if err == nil {
		_, err = a.call(ctx, http.MethodPost, azureEventsPath, body)
	}
	return explainAzure("approving event "+id, err)
}

// Identity reads the VM's name and place.
func (a Azure) Identity(ctx context.Context) (kube.Instance, error) {
	body, err := a.call(ctx, http.MethodGet, azureComputePath, nil)
	var in kube.Instance
	if err == nil {
		in, err = parseAzureCompute(body)
	}
	return in, explainAzure("reading the VM's name", err)
}

func (a Azure) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	header := http.Header{"Metadata": {"true"}}
	if body != nil {
		header.Set("Content-Type", "application/json")
	}
	reply, _, err := a.client.exchange(ctx, method, a.base+path, header, bytes.NewReader(body))
	return reply, err
}

func parseAzureEvents(body []byte) ([]AzureEvent, error) {
	var document struct{ Events []AzureEvent }
	if err := json.Unmarshal(body, &document); err != nil {
		return nil, Malformed(body, err)
	}
	// Some other JSON must not pass for an empty list, which would withdraw every event.
	if document.Events == nil {
		return nil, Malformed(body, errors.New("it has no Events"))
	}
	return document.Events, nil
}

func parseAzureCompute(body []byte) (kube.Instance, error) {
	var compute struct{ Name, Location, Zone, VMScaleSetName string }
	if err := json.Unmarshal(body, &compute); err != nil {
		return kube.Instance{}, Malformed(body, err)
	}
	if compute.Name == "" {
		return kube.Instance{}, Malformed(body, errors.New("it has no name"))
	}
	in := kube.Instance{ID: compute.Name, Region: compute.Location, Group: compute.VMScaleSetName}
	if compute.Zone != "" {
		// Spelt as in the Node's zone label.
		in.Zone = strings.ToLower(compute.Location) + "-" + compute.Zone
	}
	return in, nil
}

func explainAzure(doing string, err error) error {
	if err == nil {
		return nil
	}
	fix := "make sure that this is an Azure VM, and set hostNetwork: true if pods are kept from the metadata service"
	if status := Status(err); status == http.StatusTooManyRequests || status == http.StatusGone || status >= 500 {
		fix = "the service is busy; if this lasts, look for another client that polls it hard"
	}
	return fmt.Errorf("%s at Azure's metadata service: %w: %s", doing, err, fix)
}
