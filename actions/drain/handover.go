package drain

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	// handoverAnnotation also names the step, which none in a pipeline is likely to.
	handoverAnnotation        = "lastcall.dev/handover"
	handoverTimeoutAnnotation = "lastcall.dev/handover-timeout"
	defaultHandoverTimeout    = 30 * time.Second
)

// handoverForm has no place for a host.
var handoverForm = regexp.MustCompile(`^(https?)://:([a-z0-9-]+)(/[^#]*)?$`)

// newPodTransport uses no proxy and follows no redirect, so a request reaches its address and no other.
func newPodTransport() *http.Transport {
	return &http.Transport{
		DialContext:       (&net.Dialer{Timeout: 4 * time.Second}).DialContext,
		DisableKeepAlives: true, MaxResponseHeaderBytes: 16 << 10,
		// No certificate names a pod's address, so the kubelet's probes check none either.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // nothing secret is sent, and no body is read
	}
}

// handoverOf returns the step that the pod's annotations ask for, or nil. With a malformed timeout it returns both the step and the fault.
func (j job) handoverOf(pod *corev1.Pod) (*engine.Step, error) {
	text, asked := pod.Annotations[handoverAnnotation]
	if !asked || !j.config.Handover {
		return nil, nil
	}
	target, err := handoverURL(pod, strings.TrimSpace(text))
	if err != nil {
		return nil, fmt.Errorf("the annotation %s %w, so the pod is not called", handoverAnnotation, err)
	}
	if pod.Spec.HostNetwork && !j.config.HandoverHostNetwork {
		return nil, fmt.Errorf("the annotation %s is ignored on a hostNetwork pod, unless the drain sets handoverHostNetwork", handoverAnnotation)
	}
	// A link-local address is not a pod's, whatever its kubelet says: it may be the cloud's metadata service.
	ip, err := netip.ParseAddr(pod.Status.PodIP)
	if err != nil || ip.IsLinkLocalUnicast() || pod.Status.Phase != corev1.PodRunning || j.nodeState().dead() {
		return nil, nil //nolint:nilerr // there is nobody to call
	}
	timeout, fault := durationAnnotation(pod, handoverTimeoutAnnotation, defaultHandoverTimeout, time.Second, 24*time.Hour)
	return &engine.Step{Name: handoverAnnotation, Timeout: timeout, Action: &engine.Action{
		Name: "handover",
		Run: func(ctx context.Context, call *engine.Call, _ json.RawMessage) (json.RawMessage, error) {
			return nil, handOver(ctx, j.shared.toPods, call, target)
		},
		Plan: func(context.Context, *engine.Call, json.RawMessage) (engine.Plan, error) {
			return engine.Plan{Summary: "POST to the pod's port " + target.Port(), Takes: timeout}, nil
		},
	}}, fault
}

// handoverURL never quotes the text, whose query may hold a token.
func handoverURL(pod *corev1.Pod, text string) (*url.URL, error) {
	const longest = 2000
	if len(text) > longest {
		return nil, fmt.Errorf("is longer than %d bytes", longest)
	}
	parts := handoverForm.FindStringSubmatch(text)
	if parts == nil {
		return nil, errors.New("must have a port, a path and no host, as in http://:8080/leaving")
	}
	port, err := strconv.ParseUint(parts[2], 10, 16)
	if err != nil {
		port = namedPort(pod, parts[2])
	}
	if port == 0 {
		return nil, fmt.Errorf("has the port %.20q, which is neither from 1 to 65535 nor the name of one of the pod's ports", parts[2])
	}
	path, err := url.ParseRequestURI(cmp.Or(parts[3], "/"))
	if err != nil || strings.Contains(path.RawQuery, " ") {
		return nil, errors.New("has a path that is not valid in a URL")
	}
	host := net.JoinHostPort(pod.Status.PodIP, strconv.FormatUint(port, 10))
	return &url.URL{Scheme: parts[1], Host: host, Path: path.Path, RawPath: path.RawPath, RawQuery: path.RawQuery}, nil
}

func namedPort(pod *corev1.Pod, name string) uint64 {
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if i := slices.IndexFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == name }); i >= 0 {
			return uint64(c.Ports[i].ContainerPort)
		}
	}
	return 0
}

// handoverBody has only what any pod may know.
type handoverBody struct {
	Event leaving `json:"event"`
	Node  struct {
		Name string `json:"name"`
	} `json:"node"`
	Pod      engine.Pod `json:"pod"`
	Deadline time.Time  `json:"deadline,omitzero"`
}

// handOver asks until the pod is done, or gives an answer that is worth a new attempt or none.
func handOver(ctx context.Context, transport http.RoundTripper, call *engine.Call, target *url.URL) error {
	for accepted := false; ; accepted = true {
		status, err := askPod(ctx, transport, call, target)
		answered := fmt.Errorf("the pod answered %d %s", status, http.StatusText(status))
		switch {
		case err != nil && accepted && ctx.Err() != nil:
			return errors.New("the pod still answered 202 Accepted when its time was up")
		case err != nil:
			return err
		case status == http.StatusAccepted:
		case status/100 == 2:
			return nil
		case status >= 500, status == http.StatusRequestTimeout, status == http.StatusTooManyRequests:
			return engine.RetryAfter(answered, time.Second)
		default:
			return engine.Permanent(answered)
		}
		call.Progress("the pod is not done yet")
		timeutil.Sleep(ctx, time.Second)
	}
}

func askPod(ctx context.Context, transport http.RoundTripper, call *engine.Call, target *url.URL) (status int, err error) {
	body := handoverBody{Event: leavingFor(call.Current().Event), Deadline: call.Deadlines().Step.UTC().Truncate(time.Second)}
	body.Node.Name, body.Pod = call.Node.Name, engine.Pod{Namespace: call.Pod.Namespace, Name: call.Pod.Name, UID: call.Pod.UID}
	encoded, _ := json.Marshal(body) // it holds only strings and times
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(encoded))
	if err != nil {
		return 0, engine.Permanent(errors.New("the pod's address is not valid"))
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {"lastcall"}, "Idempotency-Key": {call.IdempotencyKey}}
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(request.Header))
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, fmt.Errorf("no answer from the pod: %w", err)
	}
	_ = response.Body.Close() // unread, since it may never end
	return response.StatusCode, nil
}
