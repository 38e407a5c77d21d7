package sdktest

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"testing"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

// FirstReport starts a source on the Node "node-1" with these settings, as JSON, and returns what it first reports.
func FirstReport(t testing.TB, source *sdk.Source, config string) (notices []sdk.Notice, err error) {
	t.Helper()
	for _, fault := range engine.FieldErrors(source.Validate(t.Context(), json.RawMessage(config))) {
		if !fault.Warning {
			return nil, &fault
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var first sync.Once
	ended := source.Watch(ctx, &sdk.Watcher{Node: "node-1", Report: func(reported []sdk.Notice, fault error) {
		first.Do(func() { notices, err = reported, fault })
		stop()
	}}, json.RawMessage(config))
	first.Do(func() { err = errors.Join(errors.New("the source ended before its first report"), ended) })
	return notices, err
}
