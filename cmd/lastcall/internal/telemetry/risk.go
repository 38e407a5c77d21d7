package telemetry

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// Risk is the labels of lastcall_workloads_at_risk.
type Risk struct{ Namespace, Reason string }

// SetRisk replaces all of the metric's series at once.
func (m *metrics) SetRisk(counts map[Risk]int) { m.risks.counts.Store(&counts) }

type risks struct {
	desc   *prometheus.Desc
	counts atomic.Pointer[map[Risk]int]
}

func (r *risks) Describe(out chan<- *prometheus.Desc) { out <- r.desc }

func (r *risks) Collect(out chan<- prometheus.Metric) {
	if counts := r.counts.Load(); counts != nil {
		for risk, count := range *counts {
			out <- prometheus.MustNewConstMetric(r.desc, prometheus.GaugeValue, float64(count), risk.Namespace, risk.Reason)
		}
	}
}
