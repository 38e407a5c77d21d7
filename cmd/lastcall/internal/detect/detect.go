// Package detect finds out which cloud this process runs on.
package detect

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/internal/metadata"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	probeTimeout = time.Second
	// attempts gives a busy service another chance, and lets the AWS SDK fall back to IMDSv1.
	attempts = 3
	retryGap = 100 * time.Millisecond
)

// Cloud asks the three metadata services at once, and returns the name of the
// source for the one that answers: imds, gce or azure. It takes about three seconds at most.
func Cloud(ctx context.Context) (source string, err error) {
	client := metadata.NewClient(nil)
	defer client.Close()
	return cloud(ctx, client)
}

type probe struct {
	source string
	try    func(context.Context) error
}

// probes each look for something that only their cloud would say, since all three share an address.
func probes(client *metadata.Client) []probe {
	ec2 := client.EC2()
	return []probe{
		{"imds", func(ctx context.Context) error {
			body, err := ec2.Get(ctx, "instance-id")
			if err == nil && !bytes.HasPrefix(body, []byte("i-")) {
				return metadata.Malformed(body, errors.New("expected an instance id"))
			}
			return err
		}},
		{"gce", func(ctx context.Context) error {
			_, header, err := client.GCE().Get(ctx, "id", nil)
			if header.Get("Metadata-Flavor") == "Google" {
				return nil
			}
			return cmp.Or(err, errors.New("the reply is not from Google's metadata server"))
		}},
		{"azure", func(ctx context.Context) error {
			_, err := client.Azure("").Identity(ctx)
			return err
		}},
	}
}

func cloud(ctx context.Context, client *metadata.Client) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	all := probes(client)
	faults := make([]error, len(all))
	var probing sync.WaitGroup
	for i, p := range all {
		probing.Go(func() {
			if faults[i] = p.run(ctx); faults[i] == nil {
				cancel()
			}
		})
	}
	probing.Wait()
	if i := slices.Index(faults, nil); i >= 0 {
		return all[i].source, nil
	}
	return "", fmt.Errorf("no cloud's metadata service answered: name a source in the configuration, "+
		"or set hostNetwork: true (on EC2, a metadata hop limit of 2 also works)\n%w", errors.Join(faults...))
}

func (p probe) run(ctx context.Context) error {
	for attempt := 1; ; attempt++ {
		tryCtx, cancel := context.WithTimeout(ctx, probeTimeout)
		err := p.try(tryCtx)
		cancel()
		if err == nil {
			return nil
		}
		if attempt == attempts || metadata.Status(err) == http.StatusNotFound || !timeutil.Sleep(ctx, retryGap) {
			return fmt.Errorf("%s: %w", p.source, err)
		}
	}
}
