package main

import (
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/commands"
)

const checkout = "../.."

// filesIn lists the checkout's own files whose paths match.
func filesIn(t *testing.T, pattern string) (paths []string) {
	t.Helper()
	wanted := regexp.MustCompile(pattern)
	err := fs.WalkDir(os.DirFS(checkout), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", ".tools", "bin", "dist", "testdata"}, entry.Name()):
			return fs.SkipDir
		case !entry.IsDir() && wanted.MatchString(path):
			paths = append(paths, filepath.Join(checkout, path))
		}
		return nil
	})
	if err != nil || len(paths) == 0 {
		t.Fatalf("no file matches %s: %v", pattern, err)
	}
	return paths
}

// productText is the Go of the program, without its tests, and the chart's templates.
func productText(t *testing.T) string {
	var text strings.Builder
	for _, path := range filesIn(t, `^(actions|cmd|engine|internal|pipelines|plugins|sources)/.*\.go$|^deploy/chart/templates/`) {
		if !strings.HasSuffix(path, "_test.go") {
			text.WriteString(readFile(t, path))
		}
	}
	return text.String()
}

// captured returns what the pattern's group matches, sorted and without repeats.
func captured(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// tabled returns the names in the first column of a section's tables.
func tabled(t *testing.T, page, heading string) []string {
	t.Helper()
	_, rest, found := strings.Cut(readFile(t, filepath.Join(checkout, "docs", page)), "\n## "+heading+"\n")
	if !found {
		t.Fatalf("%s has no section %q", page, heading)
	}
	section, _, _ := strings.Cut(rest, "\n## ")
	cells := captured(`(?m)^\|([^|]*)\|`, section)
	return captured("`([^`]+)`", strings.Join(cells, " "))
}

func expectSame(t *testing.T, inCode, inManual []string) {
	t.Helper()
	slices.Sort(inCode)
	if diff := cmp.Diff(inCode, inManual); diff != "" || len(inCode) == 0 {
		t.Errorf("the manual differs (-code +manual):\n%s", diff)
	}
}

func TestTroubleshootingHasEveryEventReason(t *testing.T) {
	// A reason follows its Event's type, or is the first argument of a helper that warns.
	reasons := captured(`(?:EventType(?:Normal|Warning), |\.[wW]arn\w*\()"([A-Z]\w+)"`, productText(t))
	expectSame(t, reasons, tabled(t, "troubleshooting.md", "Events"))
}

func TestTroubleshootingHasEveryAlert(t *testing.T) {
	alerts := captured(`- alert: (\w+)`, readFile(t, checkout+"/deploy/chart/alerts.yaml"))
	expectSame(t, alerts, tabled(t, "troubleshooting.md", "Alerts"))
}

func TestObservabilityHasEveryMetric(t *testing.T) {
	var metrics []string
	for _, name := range captured(`(?:counter\(|gauge\(|histogram\(|NewDesc\(|Name: )"(\w+)"`, readFile(t, "internal/telemetry/metrics.go")) {
		metrics = append(metrics, "lastcall_"+name)
	}
	expectSame(t, metrics, tabled(t, "observability.md", "Metrics"))
}

// notOnWorkloads are the names under lastcall.dev/ that no application's pod or namespace has.
var notOnWorkloads = []string{
	"record", "expiry", "spot-interruption", // Nodes
	"placeholder", "placeholder-for", "placeholder-node", "event", "drill", // placeholder pods
	"config-checksum", "service-account", "count", // lastcall's own objects
	"image-digest", "image-repository", // a released chart
	"own", "probe", // Evictions
	"managed", // an Auto Scaling group's tag
	"v1",      // the API version
}

func TestApplicationsPageHasEveryAnnotationAndLabel(t *testing.T) {
	keys := captured(`"([\w.-]+\.\w+/[\w-]+)"`, readFile(t, checkout+"/internal/drain/policy/annotations.go"))
	keys = slices.DeleteFunc(keys, func(key string) bool { return strings.HasPrefix(key, "lastcall.dev/") })
	for _, name := range captured(`lastcall\.dev/([a-z][a-z0-9-]*)`, productText(t)) {
		if !slices.Contains(notOnWorkloads, name) {
			keys = append(keys, "lastcall.dev/"+name)
		}
	}
	expectSame(t, keys, tabled(t, "applications.md", "Annotations and labels"))
}

var fenced = regexp.MustCompile("(?ms)^ *```.*?^ *```")

// anchors are those that GitHub gives a page's headings.
func anchors(page string) (all []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range captured(`(?m)^#+ (.*)`, fenced.ReplaceAllString(page, "")) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return all
}

func checkLink(t *testing.T, from, target, anchor string) {
	t.Helper()
	if _, err := os.Stat(target); err != nil {
		t.Errorf("%s: %v", from, err)
	} else if anchor != "" && !slices.Contains(anchors(readFile(t, target)), anchor) {
		t.Errorf("%s: %s has no heading for #%s", from, target, anchor)
	}
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	for _, page := range filesIn(t, `\.md$`) {
		for _, text := range captured(`\]\(([^) ]+)\)`, fenced.ReplaceAllString(readFile(t, page), "")) {
			switch link, err := url.Parse(text); {
			case err != nil:
				t.Errorf("%s: %v", page, err)
			case link.IsAbs():
			case link.Path == "":
				checkLink(t, page, page, link.Fragment)
			default:
				checkLink(t, page, filepath.Join(filepath.Dir(page), link.Path), link.Fragment)
			}
		}
	}
}

func TestEveryPageThatTheCodeNamesExists(t *testing.T) {
	for _, path := range filesIn(t, `\.(go|yaml|yml|tpl|tmpl|txt|sh|mk|tf)$`) {
		for _, link := range captured(`[^/](docs/[\w-]+\.md(?:#[\w-]+)?)`, readFile(t, path)) {
			page, anchor, _ := strings.Cut(link, "#")
			checkLink(t, path, filepath.Join(checkout, page), anchor)
		}
	}
}

func TestEveryCommandAndFlagInTheManualExists(t *testing.T) {
	root := commands.Root(commands.NewApp(buildVersion()))
	root.InitDefaultCompletionCmd()
	// A command begins a line, a piece of inline code or a pipe's stage, or follows kubectl's --.
	const typed = "(?m)(?:^ *|`|\\| |-- )lastcall ([a-z][^`|>#&\n]*)"
	for _, page := range filesIn(t, `^README\.md$|^docs/.*\.md$`) {
		text := readFile(t, page)
		code := slices.Concat(captured("(?ms)^ *```sh\n(.*?)```", text), captured("(`[^`\n]+`)", fenced.ReplaceAllString(text, "")))
		for _, line := range captured(typed, strings.Join(code, "\n")) {
			cmd, args, err := root.Find(strings.Fields(line))
			if err != nil {
				t.Errorf("%s: lastcall %s: %v", page, line, err)
				continue
			}
			cmd.InitDefaultHelpFlag()
			for _, flag := range captured(`(?:^| )--([\w-]+)`, strings.Join(args, " ")) {
				if cmd.Flag(flag) == nil {
					t.Errorf("%s: %s has no flag --%s", page, cmd.CommandPath(), flag)
				}
			}
		}
	}
}
