package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/commands"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/testcmd"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
	"github.com/lastcall-dev/lastcall/pipelines"
)

var (
	yamlBlock = regexp.MustCompile("(?ms)^( *)```ya?ml *\n(.*?)^ *```")
	otherFile = regexp.MustCompile(`(?i)^# (\S*values\S*\.yaml|Kubernetes manifest|alertmanager.yml)`)
)

// yamlBlocks names each block after its page, and keeps its line numbers.
func yamlBlocks(t *testing.T, page string) (blocks []pipelines.File) {
	text := readFile(t, page)
	for _, at := range yamlBlock.FindAllStringSubmatchIndex(text, -1) {
		lines := strings.Repeat("\n", strings.Count(text[:at[4]], "\n")) + text[at[4]:at[5]]
		blocks = append(blocks, pipelines.File{Name: page, Data: []byte(strings.ReplaceAll(lines, "\n"+text[at[2]:at[3]], "\n"))})
	}
	return blocks
}

// load starts no plugin: examples declare programs that are not on this machine.
func load(t *testing.T, files ...pipelines.File) (*pipelines.Config, error) {
	app := commands.NewApp(buildVersion())
	config, diagnostics := pipelines.Parse(t.Context(), files, pipelines.Options{
		Actions: app.Actions, Sources: app.Sources, Validating: true, NoFiles: true,
		LookupEnv: func(string) (string, bool) { return "", false },
	})
	return config, diagnostics.Err()
}

func TestEveryYAMLExampleInTheDocsLoads(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	readme, _ := filepath.Glob("../../README.md")
	configurations := 0
	for _, page := range slices.Concat(readme, pages) {
		for _, block := range yamlBlocks(t, page) {
			var err error
			switch text := strings.TrimSpace(string(block.Data)); {
			case strings.HasPrefix(text, "# test file"):
				err = testcmd.Check(block.Name, block.Data)
			case otherFile.MatchString(text):
				_, faults, _ := yamltree.Parse(block.Name, block.Data)
				err = faults.Err()
			default:
				configurations++
				_, err = load(t, block)
			}
			if err != nil {
				t.Error(err)
			}
		}
	}
	if configurations == 0 {
		t.Error("no example was found")
	}
}

func TestThePipelineGuidesTestsPass(t *testing.T) {
	blocks := yamlBlocks(t, "../../docs/pipelines.md")
	t.Chdir(t.TempDir())
	for _, block := range blocks {
		switch text := string(block.Data); {
		case strings.Contains(text, "# test file"):
			writeFile(t, "lastcall.test.yaml", text)
		case strings.Contains(text, "- name: kafka"):
			writeFile(t, "lastcall.yaml", text)
		}
	}
	if out, status := lastcall(t, "test", "lastcall.test.yaml"); status != 0 {
		t.Error(out)
	}
}

func TestEveryShippedFileLoadsAndEachOfItsPipelinesIsTested(t *testing.T) {
	const folder = "../../pipelines/tests"
	out, status := lastcall(t, "test", folder, "-o", "json")
	var report struct {
		Tests []struct{ File, Pipeline string }
	}
	if err := json.Unmarshal([]byte(out), &report); err != nil || status != 0 {
		out, _ = lastcall(t, "test", folder)
		t.Fatal(out)
	}
	tested := map[string]bool{}
	for _, c := range report.Tests {
		subject := "examples/" + strings.Replace(filepath.Base(c.File), ".test", "", 1)
		if _, err := os.Stat(strings.Replace(c.File, ".test", "", 1)); err == nil {
			subject = "defaults"
		}
		tested[fmt.Sprint(subject, c.Pipeline)] = true
	}
	names, _ := fs.Glob(pipelines.Shipped(), "*/*.yaml")
	for _, name := range names {
		files, subject := []pipelines.File{{Name: name, Data: []byte(readFile(t, "../../pipelines/"+name))}}, name
		if path.Dir(name) == "defaults" {
			files, subject = append(files, pipelines.File{Name: "sources", Data: []byte(readFile(t, folder+"/controller.yaml"))}), "defaults"
		}
		config, err := load(t, files...)
		if err != nil {
			t.Error(err)
			continue
		}
		for _, p := range config.Pipelines {
			if own := strings.Contains(string(files[0].Data), "- name: "+p.Name+"\n"); own && !tested[fmt.Sprint(subject, p.Name)] {
				t.Errorf("no case in pipelines/tests runs the pipeline %s of %s", p.Name, name)
			}
		}
	}
}
