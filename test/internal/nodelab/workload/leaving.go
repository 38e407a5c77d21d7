package main

import (
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"
)

// handover answers 202 until the time in the query's "takes" has passed since the first request, and then notes the time in the file.
func handover(file string) http.HandlerFunc {
	began := sync.OnceValue(time.Now)
	return func(w http.ResponseWriter, r *http.Request) {
		if takes, _ := time.ParseDuration(r.URL.Query().Get("takes")); time.Since(began()) < takes {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		_ = os.WriteFile(file, fmt.Appendln(nil, time.Now().Format(time.RFC3339Nano)), 0o644)
	}
}

// awaitWarning notes in the file when the downward API first shows a warning, and the warning.
func awaitWarning(file string) {
	if _, err := os.Stat("/info"); err != nil {
		return
	}
	for range time.Tick(20 * time.Millisecond) {
		if warning, _ := os.ReadFile("/info/leaving"); len(warning) > 0 {
			_ = os.WriteFile(file, fmt.Appendln(nil, time.Now().Format(time.RFC3339Nano), string(warning)), 0o644)
			return
		}
	}
}
