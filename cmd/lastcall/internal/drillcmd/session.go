// Package drillcmd has the commands that write to a Node's record and then
// follow what its handler does: trigger, retry and restore.
package drillcmd

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/record"
)

// defaultWait is how long a handler gets to respond. It covers a controller's failover.
const defaultWait = 30 * time.Second

// session is one command's dealings with one node.
type session struct {
	client *kube.Client
	node   string
	// wait is how long a handler gets to respond.
	wait time.Duration
	json bool
	in   io.Reader
	// progress is out, unless that is kept for JSON.
	out, progress io.Writer
}

// nodeCommand gives a command its NODE argument and the shared flags.
func nodeCommand(cmd *cobra.Command, run func(context.Context, *session) error) *cobra.Command {
	cluster, output := cli.ClusterFlags(cmd), cli.OutputFlag(cmd)
	wait := cmd.Flags().Duration("wait", defaultWait, "how long a handler gets to respond")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) != 1 || args[0] == "":
			return fmt.Errorf("name one node, not %d", len(slices.DeleteFunc(args, func(arg string) bool { return arg == "" })))
		case *wait <= 0:
			return fmt.Errorf("--wait must be longer than zero, not %s", *wait)
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, _, err := cluster.Connect()
		if err != nil {
			return err
		}
		s := &session{client: client, node: args[0], wait: *wait, json: output.JSON(), in: cmd.InOrStdin(), out: cmd.OutOrStdout(), progress: cmd.OutOrStdout()}
		if s.json {
			s.progress = cmd.ErrOrStderr()
		}
		return run(cmd.Context(), s)
	}
	return cmd
}

func (s *session) say(format string, args ...any) {
	fmt.Fprintln(s.progress, humanize.Plain(fmt.Sprintf(format, args...)))
}

// amend changes the record. An interrupt does not cut it short, so that what became of the write is known.
func (s *session) amend(ctx context.Context, change func(*corev1.Node, *engine.Record) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	store := record.NewStore(s.client, kube.NewNodeCache(s.client, s.node), slog.New(slog.DiscardHandler))
	return store.Amend(ctx, s.node, change)
}

// typesIn lists the types of a record's events that are not built in.
func typesIn(stored *engine.Record) (types []engine.EventType) {
	for _, run := range stored.Runs {
		if !slices.Contains(engine.EventTypes(), run.Event.Type) {
			types = append(types, run.Event.Type)
		}
	}
	return types
}

// nodeNews is the Node, which is nil once it is deleted, or why it cannot be watched.
type nodeNews struct {
	node *corev1.Node
	err  error
}

// watchNode gives the Node as it is now and after each change, until stop is called.
func (s *session) watchNode(ctx context.Context) (news <-chan nodeNews, stop func()) {
	return watch(ctx, func(ctx context.Context, tell func(nodeNews)) {
		failing := false
		kube.Follow(ctx, s.client.Nodes(), kube.Named(s.node), kube.Follower[corev1.Node]{
			Replace: func(nodes []*corev1.Node) { tell(nodeNews{node: append(nodes, nil)[0]}) },
			Update:  func(node *corev1.Node) { tell(nodeNews{node: node}) },
			Delete:  func(*corev1.Node) { tell(nodeNews{}) },
			Health: func(err error) {
				if err != nil && !failing {
					tell(nodeNews{err: err})
				}
				failing = err != nil
			},
		})
	})
}

// watch turns a watcher's calls into a channel.
func watch[T any](ctx context.Context, watcher func(ctx context.Context, tell func(T))) (<-chan T, func()) {
	ctx, cancel := context.WithCancel(ctx)
	news := make(chan T)
	var running sync.WaitGroup
	running.Go(func() {
		watcher(ctx, func(item T) {
			select {
			case news <- item:
			case <-ctx.Done():
			}
		})
	})
	return news, func() {
		cancel()
		running.Wait()
	}
}

func schedulable(node *corev1.Node) string {
	if node.Spec.Unschedulable {
		return "cordoned"
	}
	return "not cordoned"
}
