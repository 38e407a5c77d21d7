package main

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/prometheus/procfs"
)

// report is the table of figures, and that of targets.
func report(r *results, verdicts []verdict) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	// Writing to memory cannot fail.
	line := func(cells ...string) { _, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) }

	line("\n" + machine() + "\nMedians, with the range of the samples.\n")
	line(slices.Concat([]string{"MEASURE"}, contenderNames)...)
	for _, row := range r.rows {
		cells := []string{row.Name + ", " + row.Unit}
		for _, contender := range contenderNames {
			cells = append(cells, cell(r, row.measure, contender))
		}
		line(cells...)
	}
	line()
	line("TARGET", "limit", "lastcall", "verdict")
	for _, v := range verdicts {
		word := "holds"
		if !v.Holds {
			word = "MISSED"
		}
		line(v.Target, v.Limit, figure(v.Measured), word)
	}
	_ = table.Flush()
	return text.String()
}

func cell(r *results, m measure, contender string) string {
	samples := r.sorted(m, contender)
	if len(samples) == 0 {
		return "-"
	}
	least, most := figure(samples[0]), figure(samples[len(samples)-1])
	if least == most {
		return least
	}
	return fmt.Sprintf("%s (%s to %s)", figure(r.median(m, contender)), least, most)
}

func machine() string {
	text := fmt.Sprintf("%s/%s, %s, %d CPUs", runtime.GOOS, runtime.GOARCH, runtime.Version(), runtime.NumCPU())
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 {
			text += " (" + cpus[0].ModelName + ")"
		}
	}
	return text
}

func writeJSON(path string, r *results, verdicts []verdict) error {
	text, err := json.MarshalIndent(struct {
		Machine  string    `json:"machine"`
		Measures []row     `json:"measures"`
		Targets  []verdict `json:"targets"`
	}{machine(), r.rows, verdicts}, "", "  ")
	if err == nil {
		err = os.WriteFile(path, append(text, '\n'), 0o644)
	}
	if err != nil {
		return fmt.Errorf("writing the samples: %w", err)
	}
	return nil
}
