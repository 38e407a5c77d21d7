// Command demo plays one spot interruption through lastcall, and tells what happens.
//
// The story is the same on both stages: an in-memory cluster, which needs only
// Go, and with -cluster a real control plane. Everything stays on loopback.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

func main() {
	cluster := flag.Bool("cluster", false, "use a real etcd and kube-apiserver")
	svg := flag.String("svg", "", "also write the waterfall to this `file`")
	flag.Parse()
	switch flag.Arg(0) {
	case "":
		os.Exit(run(*cluster, *svg))
	case "plugin":
		// lastcall starts this program again, as the pipeline's plugin.
		sdk.Serve(moveLeaders)
	default:
		fmt.Fprintf(os.Stderr, "demo: unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
}

func run(cluster bool, svg string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// Piped into head, the demo still gets to clean up.
	signal.Ignore(syscall.SIGPIPE)

	switch err := play(ctx, newScreen(os.Stdout), cluster, svg); {
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "\ndemo: interrupted")
		return 130
	case err != nil:
		fmt.Fprintln(os.Stderr, "demo:", err)
		return 1
	}
	return 0
}

func play(ctx context.Context, out *screen, cluster bool, svg string) error {
	out.introduce(cluster)
	s := &stage{}
	defer s.close()
	if err := s.set(ctx, cluster); err != nil {
		return err
	}

	out.heading("1. The pipeline")
	out.yaml(pipeline)
	out.linger(ctx)

	out.heading("2. The node, " + nodeName)
	out.cast()
	out.linger(ctx)

	out.heading("3. The cloud takes it back")
	if err := tell(ctx, s, out); err != nil {
		return fmt.Errorf("%w\nlastcall's log:\n%s", err, s.handler.Logs())
	}

	out.heading("4. What the webhook received")
	calls := s.chat.Calls()
	if len(calls) == 0 {
		return errors.New("the run ended without calling its webhook")
	}
	out.json(calls[0].Body)

	spans, err := finishedTrace(ctx, s.collector)
	if err != nil {
		return err
	}
	out.heading("5. The trace, as exported over OTLP")
	out.waterfall(spans)
	if svg != "" {
		if err := os.WriteFile(svg, []byte(drawSVG(spans)), 0o644); err != nil {
			return fmt.Errorf("saving the waterfall: %w", err)
		}
	}
	out.farewell(cluster)
	return nil
}
