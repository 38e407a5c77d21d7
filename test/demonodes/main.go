//go:build linux

// Command demonodes loses a real node under a steady load, once for each way of
// draining it, and counts the requests that fail. It needs root. If PEER_BIN
// names a static build of aws-node-termination-handler, that takes part too.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/internal/nodelab"
)

const (
	notice = 2 * time.Minute
	// The load starts a while before the notice, and lasts at least loadTime.
	before, loadTime = 3 * time.Second, 20 * time.Second
)

// layout says how many replicas are on the node that goes, and how many on the one that stays.
type layout struct {
	name         string
	going, stay  int
	minAvailable int32
}

var layouts = []layout{
	{"Four replicas on two nodes, with a budget", 2, 2, 3},
	{"Both replicas on the node that goes", 2, 0, 0},
}

func main() {
	log.SetFlags(0)
	runs := flag.Int("runs", 1, "how many nodes to lose for each figure")
	if flag.Parse(); *runs < 1 || *runs > 30 || flag.NArg() > 0 {
		log.Fatal("The one argument is -runs, from 1 to 30.")
	}
	nodelab.Isolate()
	if err := compare(context.Background(), *runs); err != nil {
		log.Fatal(err)
	}
}

func compare(ctx context.Context, runs int) error {
	log.Print("Starting a control plane and a real node, in a private network.")
	cluster, err := nodelab.Start(ctx)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	rows := []string{"\nRequests that failed"}
	for _, l := range layouts {
		rows = append(rows, l.name)
	}
	for _, d := range drainers(cluster) {
		log.Printf("\n%s", d.name)
		if err := d.install(ctx); err != nil {
			return err
		}
		rows[0] += "\t" + d.name
		for i, l := range layouts {
			var failed []int
			for range runs {
				tally, err := lose(ctx, cluster, d, l)
				if err != nil {
					return fmt.Errorf("%s: %w", d.name, err)
				}
				failed = append(failed, tally.Failed)
			}
			if rows[i+1] += fmt.Sprint("\t", slices.Min(failed)); slices.Max(failed) > slices.Min(failed) {
				rows[i+1] += fmt.Sprint(" to ", slices.Max(failed))
			}
		}
		if err := d.uninstall(ctx); err != nil {
			return err
		}
	}
	_, err = fmt.Fprintln(table, strings.Join(rows, "\n"))
	return errors.Join(err, table.Flush())
}

// lose starts a node with the workload on it, gives it notice, and powers it off as soon as it is empty.
func lose(ctx context.Context, cluster *nodelab.Cluster, d drainer, l layout) (tally nodelab.Tally, err error) {
	namespace := lab.UniqueName("shop")
	node, err := cluster.AddNode(ctx, nodelab.NodeOptions{})
	if err != nil {
		return tally, err
	}
	if err := errors.Join(d.ready(ctx), cluster.CreateNamespace(ctx, namespace)); err != nil {
		return tally, err
	}
	on := slices.Concat(slices.Repeat([]*nodelab.Node{node}, l.going), slices.Repeat([]*nodelab.Node{cluster.Stays}, l.stay))
	app, err := cluster.Deploy(ctx, lab.PodSpec{Namespace: namespace, App: "web"}, on...)
	if err == nil && l.minAvailable > 0 {
		_, err = cluster.Client.Budgets(namespace).Create(ctx, lab.NewBudget(namespace, app.Name, l.minAvailable))
	}
	if err != nil {
		return tally, err
	}

	log.Printf("  %s, under %d requests a second. %s gets its notice.", l.name, nodelab.RequestsPerSecond, node.Name)
	stop, enough := app.Load(), time.After(loadTime)
	defer stop()
	time.Sleep(before)
	began := time.Now()
	inTime, cancel := context.WithDeadline(ctx, node.Notice(notice))
	defer cancel()
	if err := errors.Join(d.drain(inTime, node), app.WaitReady(inTime, node), node.PowerOff()); err != nil {
		return tally, err
	}
	took := time.Since(began)
	time.Sleep(before)
	<-enough
	tally = stop()
	log.Printf("    Every replica was ready elsewhere after %.1f s, and the node was powered off: %d of %d requests failed.", took.Seconds(), tally.Failed, tally.Sent)
	_, err = cluster.Kubectl(ctx, "", "delete", "namespace", namespace, "--wait=false")
	return tally, errors.Join(err, node.Remove(ctx))
}
