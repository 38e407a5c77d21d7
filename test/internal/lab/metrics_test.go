package lab

import (
	"strings"
	"testing"
)

func TestMetricsAreSummedByLabel(t *testing.T) {
	m, err := parseMetrics(strings.NewReader(`# TYPE runs_total counter
runs_total{outcome="success",pipeline="a"} 2
runs_total{outcome="success",pipeline="b"} 3
runs_total{outcome="failure",pipeline="a"} 7
# TYPE step_seconds histogram
step_seconds_bucket{le="+Inf"} 4
step_seconds_sum 1.5
step_seconds_count 4
`))
	Check(t, err)
	got := [...]float64{m.Sum("runs_total"), m.Sum("runs_total", "outcome", "success"), m.Sum("step_seconds_count"), m.Sum("other")}
	if want := [...]float64{12, 5, 4, 0}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
