package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"
)

// EC2Notices is what an instance's metadata announces. The zero value is a quiet instance.
type EC2Notices struct {
	// SpotTime is when a spot interruption takes effect; zero means that there is none.
	SpotTime time.Time
	// SpotAction is terminate (the default), stop or hibernate.
	SpotAction string
	// RebalanceTime is when a rebalance recommendation was issued; zero means that there is none.
	RebalanceTime time.Time
	// MaintenanceTime is the NotBefore of a scheduled event; zero means that there is none.
	MaintenanceTime time.Time
	// MaintenanceCode defaults to system-reboot.
	MaintenanceCode string
	// MaintenanceState is active (the default), completed or canceled.
	MaintenanceState string
	// Terminated turns the target lifecycle state from InService to Terminated.
	Terminated bool
}

// EC2Mock is AWS's own ec2-metadata-mock, requiring IMDSv2, at a fixed address.
//
// The mock reads its notices once, so Set starts another behind the same
// address. Tokens from before are then refused, and a client has to renew its own.
type EC2Mock struct {
	URL string

	instanceID string
	files      *scratch
	server     *http.Server

	// mu also keeps requests apart, since the mock's own maps have no lock.
	mu      sync.Mutex
	notices EC2Notices
	process *Process
	backend *httputil.ReverseProxy
}

// StartEC2Mock serves the metadata of a quiet instance.
func StartEC2Mock(ctx context.Context, instanceID string) (*EC2Mock, error) {
	files, err := newScratch()
	if err != nil {
		return nil, err
	}
	m := &EC2Mock{instanceID: instanceID, files: files}
	m.server = newServer(http.HandlerFunc(m.forward))
	if err = m.Set(ctx, EC2Notices{}); err == nil {
		m.URL, err = serve(m.server)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Env points the AWS SDK at the mock.
func (m *EC2Mock) Env() []string { return []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + m.URL} }

// Close stops the mock.
func (m *EC2Mock) Close() {
	_ = m.server.Close()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process != nil {
		m.process.Kill()
	}
	m.files.remove()
}

// Set replaces the notices. They are being served when it returns.
func (m *EC2Mock) Set(ctx context.Context, notices EC2Notices) error {
	addr, err := FreeAddr()
	if err != nil {
		return err
	}
	config, err := json.Marshal(m.config(notices))
	if err != nil {
		return fmt.Errorf("configuring the metadata mock: %w", err)
	}
	name := portOf(addr) + ".json"
	if err := m.files.write(name, config); err != nil {
		return fmt.Errorf("configuring the metadata mock: %w", err)
	}
	lifecycleDelay := "31536000"
	if notices.Terminated {
		lifecycleDelay = "0"
	}
	p, err := StartProcess(Command{Program: "ec2-metadata-mock", Args: []string{
		"--hostname", loopback, "--port", portOf(addr), "--imdsv2", "--mock-ip-count=-1",
		"--config-file", m.files.path(name), "--asg-termination-delay-sec", lifecycleDelay,
	}})
	if err != nil {
		return err
	}
	if err := p.waitFor(ctx, func() error { return accepts(addr) }); err != nil {
		p.Kill()
		return err
	}
	// Not Director, which adds the X-Forwarded-For that IMDSv2 refuses.
	backend := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: addr}) },
		Transport: plainClient.Transport,
		ErrorLog:  quiet,
	}

	m.mu.Lock()
	previous := m.process
	m.notices, m.process, m.backend = notices, p, backend
	m.mu.Unlock()
	if previous != nil {
		previous.Kill()
	}
	return nil
}

func accepts(addr string) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (m *EC2Mock) config(n EC2Notices) map[string]any {
	type values = map[string]any
	stamp := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	return values{
		"metadata": values{"values": values{
			"instance-id": m.instanceID, "placement-region": Region, "placement-availability-zone": awsZone,
		}},
		"dynamic": values{"values": values{"instance-identity-document": values{
			"instanceId": m.instanceID, "region": Region, "availabilityZone": awsZone,
			"accountId": "123456789012", "pendingTime": stamp(time.Unix(0, 0)),
		}}},
		"spot": values{
			"action": cmp.Or(n.SpotAction, "terminate"), "time": stamp(n.SpotTime), "rebalance-rec-time": stamp(n.RebalanceTime),
		},
		"events": values{
			"code":                cmp.Or(n.MaintenanceCode, "system-reboot"),
			"state":               cmp.Or(n.MaintenanceState, "active"),
			"not-before":          stamp(n.MaintenanceTime),
			"not-after":           stamp(n.MaintenanceTime.Add(2 * time.Hour)),
			"not-before-deadline": stamp(n.MaintenanceTime.Add(48 * time.Hour)),
		},
	}
}

// forward hides the notices that are not set: the mock has one switch for both spot and maintenance.
func (m *EC2Mock) forward(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	when, isNotice := map[string]time.Time{
		"/latest/meta-data/spot/instance-action":             m.notices.SpotTime,
		"/latest/meta-data/spot/termination-time":            m.notices.SpotTime,
		"/latest/meta-data/events/recommendations/rebalance": m.notices.RebalanceTime,
		"/latest/meta-data/events/maintenance/scheduled":     m.notices.MaintenanceTime,
	}[r.URL.Path]
	if isNotice && when.IsZero() {
		http.NotFound(w, r)
		return
	}
	m.backend.ServeHTTP(w, r)
}
