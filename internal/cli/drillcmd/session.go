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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/internal/cli/words"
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
	fmt.Fprintln(s.progress, words.Plain(fmt.Sprintf(format, args...)))
}

// amend changes the record. An interrupt does not cut it short, so that what became of the write is known.
func (s *session) amend(ctx context.Context, change func(*corev1.Node, *engine.Record) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	store := record.NewStore(s.client, kube.NewNodeCache(s.client, s.node), slog.New(slog.DiscardHandler))
	return store.Amend(ctx, s.node, change)
}

func (s *session) getNode(ctx context.Context) (*corev1.Node, error) {
	node, err := s.client.Nodes().Get(ctx, s.node)
	switch {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("there is no node %s", s.node)
	case err != nil:
		return nil, fmt.Errorf("reading node %s: %w", s.node, err)
	}
	return node, nil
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
		kube.Follow(ctx, s.client.Nodes(), selecting("metadata.name", s.node), kube.Follower[corev1.Node]{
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

func selecting(field, value string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(field, value).String()}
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

func findRun(stored *engine.Record, id string) *engine.RunRecord {
	if i := slices.IndexFunc(stored.Runs, func(run engine.RunRecord) bool { return run.ID == id }); i >= 0 {
		return &stored.Runs[i]
	}
	return nil
}

func schedulable(node *corev1.Node) string {
	if node.Spec.Unschedulable {
		return "cordoned"
	}
	return "not cordoned"
}
