package telemetry

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
)

func TestLinesThatDoNotFitAreDroppedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lines = 5000
		reader, writer := io.Pipe()
		queue := NewLogQueue(writer)
		var dropped int64
		stop := queue.Start(func(lines int64) { dropped = lines })
		for i := range lines {
			_, _ = fmt.Fprintln(queue, i)
		}
		go func() {
			stop()
			_ = writer.Close()
		}()
		text, _ := io.ReadAll(reader)
		if written := strings.Count(string(text), "\n"); dropped == 0 || written+int(dropped) != lines || !strings.HasPrefix(string(text), "0\n1\n") {
			t.Errorf("%d lines were written and %d dropped", written, dropped)
		}
	})
}
