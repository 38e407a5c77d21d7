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

// mostAsked is how many of a handler's pods are asked for their configuration.
const mostAsked = 20

var checksumInUse = regexp.MustCompile(`(?m)^lastcall_config_info\{checksum="([0-9a-f]+)"\}`)

// Drift asks the handler's pods which configuration they use, and names those for which it is not this one.
// It asks none if the handler is not known to run. The error is why no pod answered.
func (h *Handler) Drift(ctx context.Context, client *kube.Client) (differ []string, answered int, err error) {
	host, port, unlistening := net.SplitHostPort(h.Args.Listen)
	if h.Config == nil || unlistening != nil {
		return nil, 0, nil //nolint:nilerr // there is nobody to ask
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	var mu sync.Mutex
	note := func(name string, page []byte, fault error) {
		mu.Lock()
		defer mu.Unlock()
		found := checksumInUse.FindSubmatch(page)
		if found == nil {
			err = fmt.Errorf("asking %s: %w", name, cmp.Or(fault, errors.New("its release does not say which configuration it uses")))
		} else if answered++; string(found[1]) != h.Checksum {
			differ = append(differ, name)
		}
	}
	if h.Installed == nil {
		page, fault := ownMetrics(ctx, net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
		note("this pod", page, fault)
		return differ, answered, err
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
	if asking.Wait(); answered > 0 {
		err = nil
	}
	return slices.Sorted(slices.Values(differ)), answered, err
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
