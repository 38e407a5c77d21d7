package host

import (
	"bytes"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
)

// limit keeps a talkative plugin from filling the log or taking the CPU that a drain needs.
type limit struct {
	lines, bytes *rate.Limiter
	dropped      atomic.Int64
	warning      rate.Sometimes
}

const bytesPerSecond = 4 << 20

// newLimit has a burst that fits a stack trace.
func newLimit() *limit {
	return &limit{
		lines: rate.NewLimiter(10, 200), bytes: rate.NewLimiter(bytesPerSecond, bytesPerSecond),
		warning: rate.Sometimes{Interval: 10 * time.Second},
	}
}

// allow reports whether there is room for one more line, and owns up in the log when there is not.
func (l *limit) allow(log *slog.Logger) bool {
	if l.lines.Allow() {
		return true
	}
	l.dropped.Add(1)
	l.warning.Do(func() { log.Warn("the plugin logs too much, so lines are being dropped", "dropped", l.dropped.Load()) })
	return false
}

// pace holds up the reader, and so the plugin, once it is over its rate.
func (l *limit) pace(size int) {
	time.Sleep(l.bytes.ReserveN(time.Now(), min(size, bytesPerSecond)).Delay())
}

// output logs what a plugin's processes print.
type output struct {
	log    *slog.Logger
	redact func(string) string
	limit  *limit
}

func newOutput(log *slog.Logger, redact func(string) string) *output {
	return &output{log: log, redact: redact, limit: newLimit()}
}

func (o *output) clean(line string) string {
	if o.redact != nil {
		line = o.redact(line)
	}
	return wire.Line(line)
}

func (o *output) writer(stream string) *lineWriter { return &lineWriter{output: o, stream: stream} }

// lineWriter splits one stream into lines, and drops the end of very long ones.
type lineWriter struct {
	*output
	stream string
	// claim, if set, sees each line first, and may keep it out of the log.
	claim func(line []byte) bool
	line  []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	const longest = 16 << 10
	// A line costs more to handle than its bytes do.
	w.limit.pace(len(data) + 32*bytes.Count(data, []byte("\n")))
	for rest, complete := data, true; complete; {
		var part []byte
		part, rest, complete = bytes.Cut(rest, []byte("\n"))
		w.line = append(w.line, part[:min(len(part), longest-len(w.line))]...)
		if complete {
			w.flush()
		}
	}
	return len(data), nil
}

func (w *lineWriter) flush() {
	line := bytes.TrimRight(w.line, "\r \t")
	w.line = w.line[:0]
	if len(line) == 0 || w.claim != nil && w.claim(line) || !w.limit.allow(w.log) {
		return
	}
	w.log.Info("plugin output", "stream", w.stream, "line", w.clean(string(line)))
}
