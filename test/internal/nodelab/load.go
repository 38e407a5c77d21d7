//go:build linux

package nodelab

import (
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// RequestsPerSecond is the rate of a load.
	RequestsPerSecond = 200
	// longestLoad ends a load that nobody stops.
	longestLoad = 5 * time.Minute
	patience    = 3 * time.Second
)

// Each request has a connection of its own, so that each is routed afresh. None is sent again.
// A dial outlives its request, so it has a timeout of its own.
var client = &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true, DialContext: (&net.Dialer{Timeout: patience}).DialContext}}

func request(url string) error {
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// Tally is what became of a load's requests.
type Tally struct {
	Sent, Failed int
	// First describes the first failure.
	First string
}

func (t Tally) String() string {
	return fmt.Sprintf("%d of %d requests failed%s", t.Failed, t.Sent, t.First)
}

// Load sends requests to the app at a steady rate, whatever becomes of them, until stop is called.
func (a *App) Load() (stop func() Tally) {
	var (
		tally   Tally
		mu      sync.Mutex
		sending sync.WaitGroup
	)
	send := func() {
		sent := time.Now()
		err := request(a.URL)
		mu.Lock()
		defer mu.Unlock()
		tally.Sent++
		if err == nil {
			return
		}
		if tally.Failed++; tally.Failed == 1 {
			tally.First = fmt.Sprintf(", first at %s: %v", sent.Format("15:04:05.000"), err)
		}
	}
	stopped := make(chan struct{})
	sending.Go(func() {
		for next, end := time.Now(), time.Now().Add(longestLoad); next.Before(end); next = next.Add(time.Second / RequestsPerSecond) {
			select {
			case <-stopped:
				return
			case <-time.After(time.Until(next)):
				sending.Go(send)
			}
		}
	})
	return sync.OnceValue(func() Tally {
		close(stopped)
		sending.Wait()
		return tally
	})
}
