package lab

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics is one scrape: a sample for each series, with histograms as their
// _bucket, _sum and _count series.
type Metrics model.Vector

func parseMetrics(r io.Reader) (Metrics, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(r)
	if err != nil {
		return nil, fmt.Errorf("parsing metrics: %w", err)
	}
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
	return Metrics(samples), err
}

// Sum adds up the series of that name which have the given label, value pairs.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for _, sample := range m {
		matches := string(sample.Metric[model.MetricNameLabel]) == name
		for pair := range slices.Chunk(labels, 2) {
			matches = matches && string(sample.Metric[model.LabelName(pair[0])]) == pair[1]
		}
		if matches {
			sum += float64(sample.Value)
		}
	}
	return sum
}

// Metrics scrapes the API server.
func (cp *ControlPlane) Metrics(ctx context.Context) (Metrics, error) {
	text, err := cp.Kubectl(ctx, "", "get", "--raw=/metrics")
	if err != nil {
		return nil, err
	}
	return parseMetrics(strings.NewReader(text))
}
