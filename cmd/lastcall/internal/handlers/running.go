package handlers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

// mostAsked is how many of a handler's pods are asked for their metrics.
const mostAsked = 20

var (
	checksumInUse = regexp.MustCompile(`(?m)^lastcall_config_info\{checksum="([0-9a-f]+)"\}`)
	failingPart   = regexp.MustCompile(`(?m)^lastcall_healthy\{part="([^"]+)"\} 0$`)
)

// Running is what a handler's pods say of themselves.
type Running struct {
	Answered int
	// Differ names those that use another configuration.
	Differ []string
	// Failing names, for each part, those in which it does not work.
	Failing map[string][]string
}

func (r *Running) add(name, checksum string, metrics []byte) error {
	found := checksumInUse.FindSubmatch(metrics)
	if found == nil {
		return errors.New("its release does not say which configuration it uses")
	}
	r.Answered++
	if string(found[1]) != checksum {
		r.Differ = append(r.Differ, name)
		slices.Sort(r.Differ)
	}
	for _, match := range failingPart.FindAllSubmatch(metrics, -1) {
		part := string(match[1])
		r.Failing[part] = append(r.Failing[part], name)
		slices.Sort(r.Failing[part])
	}
	return nil
}

// Ask reads the metrics of the handler's pods, or of none if it is not known to run. The error is why no pod answered.
func (h *Handler) Ask(ctx context.Context, client *kube.Client) (r Running, err error) {
	r.Failing = map[string][]string{}
	host, port, unlistening := net.SplitHostPort(h.Args.Listen)
	if h.Config == nil || unlistening != nil {
		return r, nil //nolint:nilerr // there is nobody to ask
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	var mu sync.Mutex
	note := func(name string, page []byte, fault error) {
		mu.Lock()
		defer mu.Unlock()
		if fault == nil {
			fault = r.add(name, h.Checksum, page)
		}
		if fault != nil {
			err = fmt.Errorf("asking %s: %w", name, fault)
		}
	}
	if h.Installed == nil {
		page, fault := ownMetrics(ctx, net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
		note("this pod", page, fault)
		return r, err
	}
	var asking sync.WaitGroup
	for _, pod := range h.Installed.Pods[:min(len(h.Installed.Pods), mostAsked)] {
		if placement.Active(pod) && pod.Status.PodIP != "" {
			asking.Go(func() {
				page, fault := client.PodPage(ctx, pod, port, "metrics")
				note(pod.Name, page, fault)
			})
		}
	}
	asking.Wait()
	if r.Answered > 0 {
		return r, nil
	}
	return r, err
}

func ownMetrics(ctx context.Context, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}
