package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/waterfall"
)

// mood is how a line is coloured.
type mood int

const (
	plain mood = iota
	quiet
	pleasing
	worrying
	alarming
)

const indent = "   "

// screen lays the demo out. All but the waterfall fits in 80 columns.
type screen struct {
	file   *os.File
	colour humanize.Colours
}

func newScreen(file *os.File) *screen { return &screen{file, humanize.ColoursFor(file)} }

func (s *screen) print(text string) {
	for line := range strings.Lines(text) {
		fmt.Fprintln(s.file, strings.TrimRight(indent+line, " \n"))
	}
}

func (s *screen) heading(text string) { fmt.Fprintf(s.file, "\n%s\n\n", s.colour.Bold(text)) }

// linger gives a person time to read.
func (s *screen) linger(ctx context.Context) {
	if humanize.IsTerminal(s.file) {
		_ = pause(ctx, 2500*time.Millisecond) // Whatever comes next notices an interruption.
	}
}

func (s *screen) introduce(cluster bool) {
	s.heading("lastcall: one spot interruption, from notice to trace")
	genuine, standIns := "", "an in-memory Kubernetes cluster, "
	if cluster {
		genuine, standIns = ", etcd, kube-apiserver", "the kubelet, "
	}
	s.print(s.colour.Dim("Real       ") + "the lastcall binary, a gRPC plugin process" + genuine)
	s.print(s.colour.Dim("Stand-ins  ") + standIns + "EC2 metadata on loopback, Kafka")
	s.print(s.colour.Dim("Untouched  ") + "your kubeconfig, cloud account and collector")
	s.print("\n" + s.colour.Dim("Building lastcall and setting the stage..."))
}

var yamlKey = regexp.MustCompile(`(?m)^[ -]*\w+:`)

func (s *screen) yaml(text string) { s.print(yamlKey.ReplaceAllStringFunc(text, s.colour.Dim)) }

func (s *screen) cast() {
	for _, w := range cast {
		s.print(fmt.Sprintf("%-23s %-7s %s", w.name(), humanize.Count(len(w.suffixes), "pod"), s.colour.Dim(w.remark)))
	}
}

func (s *screen) beat(origin time.Time, b beat) {
	words := b.words
	if paint := map[mood]func(string) string{quiet: s.colour.Dim, pleasing: s.colour.Good, worrying: s.colour.Warn, alarming: s.colour.Bad}[b.mood]; paint != nil {
		words = paint(words)
	}
	s.print(fmt.Sprintf("%s  %-8s  %s", s.colour.Dim(fmt.Sprintf("%5.2fs", b.at.Sub(origin).Seconds())), b.who, words))
}

func (s *screen) json(body []byte) {
	var pretty bytes.Buffer
	if json.Indent(&pretty, body, "", "  ") == nil {
		body = pretty.Bytes()
	}
	s.print(string(body))
}

func (s *screen) waterfall(spans []waterfall.Span) {
	width, _, err := term.GetSize(int(s.file.Fd()))
	if err != nil || width == 0 {
		width = 100
	}
	s.print(waterfall.Text(spans, waterfall.Options{Width: min(width, 140) - len(indent), Color: bool(s.colour)}))
}

func (s *screen) farewell(cluster bool) {
	s.heading("Next")
	s.print("test/demo/pipeline.yaml  " + s.colour.Dim("change it, and run the demo again"))
	s.print("docs/pipelines.md        " + s.colour.Dim("write your own"))
	if !cluster {
		s.print("make demo-cluster        " + s.colour.Dim("the same story on a real control plane"))
	}
	s.print("\n")
}
