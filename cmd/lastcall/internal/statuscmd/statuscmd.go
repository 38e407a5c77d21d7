// Package statuscmd is the status command: the runs that are recorded on Nodes.
package statuscmd

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/runview"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/limit"
	"github.com/lastcall-dev/lastcall/internal/record"
)

// Command returns the status command.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [NODE]",
		Short: "Show the runs that are waiting, running, held or finished",
		Long: `Show the runs that are recorded on the cluster's Nodes, with the time left, what
blocks them and their trace ids. For one node it also shows each step, each
pod's fate, and what is still to be undone. A run's record goes when its Node is
deleted; "lastcall history" has what outlives it. Below the runs come the nodes
that count against maxUnavailableNodes, and any pause.

A run is in one of these states:

  unclaimed      a drill that no handler has taken up
  waiting        for its start time, a slot, the limit, a pause or a pipeline
  running        taking its steps
  held           a step failed; the run keeps its heartbeat and its slot
  finished       no more steps; its changes stay until its event ends
  node-deleted   only with --watch: the Node is gone

The exit status is 1 if a run is held or a record cannot be read.`,
		Example: `  lastcall status
  lastcall status ip-10-0-3-17

  # One JSON object for each change
  lastcall status --watch -o json`,
		Args: cobra.MaximumNArgs(1),
	}
	cluster, output := cli.ClusterFlags(cmd), cli.OutputFlag(cmd)
	watching := cmd.Flags().BoolP("watch", "w", false, "go on to print each change, until interrupted")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, _, err := cluster.Connect()
		if err != nil {
			return err
		}
		s := status{client: client, output: *output, out: cmd.OutOrStdout(), errOut: cmd.ErrOrStderr()}
		if len(args) == 1 {
			s.node = args[0]
		}
		if *watching {
			return s.watch(cmd.Context())
		}
		return s.show(cmd.Context())
	}
	return cmd
}

type status struct {
	client *kube.Client
	// node is empty for all.
	node        string
	output      cli.Output
	out, errOut io.Writer
}

type report struct {
	Runs []runview.Run `json:"runs"`
	// ToUndo has the steps whose changes stand.
	ToUndo     []change     `json:"toUndo"`
	Unreadable []unreadable `json:"unreadable"`
	// Unavailable has the nodes that count against the limit, and MaxUnavailableNodes each limit that is installed.
	Unavailable         []string      `json:"unavailable"`
	MaxUnavailableNodes []string      `json:"maxUnavailableNodes,omitempty"`
	Pauses              []limit.Pause `json:"pauses"`

	nodes int
}

type change struct {
	Node string `json:"node"`
	Run  string `json:"run"`
	Step string `json:"step"`
}

type unreadable struct {
	Node  string `json:"node"`
	Error string `json:"error"`
}

func (r *report) add(node *corev1.Node) {
	r.nodes++
	if limit.Unavailable(node) {
		r.Unavailable = append(r.Unavailable, node.Name)
	}
	stored, err := record.Read(node)
	if err != nil {
		r.Unreadable = append(r.Unreadable, unreadable{node.Name, err.Error()})
	}
	for _, run := range stored.Runs {
		r.Runs = append(r.Runs, runview.Of(node.Name, run))
	}
	for _, entry := range stored.Undo {
		if c := (change{node.Name, entry.Run, entry.Step}); len(r.ToUndo) == 0 || r.ToUndo[len(r.ToUndo)-1] != c {
			r.ToUndo = append(r.ToUndo, c)
		}
	}
}

func (s status) read(ctx context.Context) (*report, error) {
	r := &report{Runs: []runview.Run{}, ToUndo: []change{}, Unreadable: []unreadable{}, Unavailable: []string{}}
	if s.node == "" {
		if _, err := s.client.Nodes().Each(ctx, metav1.ListOptions{}, r.add); err != nil {
			return nil, fmt.Errorf("listing the cluster's Nodes: %w", err)
		}
	} else if node, err := s.client.Node(ctx, s.node); err != nil {
		return nil, err
	} else {
		r.add(node)
	}
	s.readLimit(ctx, r)
	urgency := []engine.RunState{engine.StateHeld, engine.StateRunning, runview.Unclaimed, engine.StateWaiting, engine.StateFinished}
	slices.SortStableFunc(r.Runs, func(a, b runview.Run) int {
		return cmp.Or(cmp.Compare(slices.Index(urgency, a.State), slices.Index(urgency, b.State)), b.Seen.Compare(a.Seen))
	})
	return r, nil
}

func (s status) show(ctx context.Context) error {
	r, err := s.read(ctx)
	if err != nil {
		return err
	}
	held := len(r.Runs) > 0 && r.Runs[0].State == engine.StateHeld
	return s.output.Report(s.out, r, !held && len(r.Unreadable) == 0, func() { s.print(r) })
}
