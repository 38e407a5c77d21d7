package expr

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"text/template"
	"text/template/parse"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

const (
	templateName = "with"
	// longestText is the most that one template may print.
	longestText = 1 << 20
)

// Template is a checked Go template. It keeps only its text and is parsed
// again at each use, which is rare, so that an idle process holds no functions.
type Template struct {
	Uses

	source string
	known  Steps
}

// IsTemplate reports whether text has anything to evaluate.
func IsTemplate(text string) bool { return strings.Contains(text, "{{") }

// Parse checks a template's syntax, functions and fields. Its error joins every fault found.
func Parse(source string, steps Steps) (*Template, error) {
	trees, err := parseTrees(source)
	if err != nil {
		return nil, err
	}
	c := templateChecker{checker: checker{indexForm: "(index .steps %q)"}, trees: trees, functions: functions()}
	c.check(place{field: steps.root()})
	if err := c.err(); err != nil {
		return nil, err
	}
	return &Template{Uses: c.uses, source: source, known: steps}, nil
}

var templatePrefix = regexp.MustCompile(`^template: [^ ]*:[0-9]+: (executing "[^"]*" )?`)

func parseTrees(source string) (map[string]*parse.Tree, error) {
	// Functions are checked later, with a suggestion for a misspelt one.
	tree, trees := parse.New(templateName), map[string]*parse.Tree{}
	tree.Mode = parse.SkipFuncCheck
	if _, err := tree.Parse(source, "", "", trees); err != nil {
		message := templatePrefix.ReplaceAllString(err.Error(), "")
		if strings.HasPrefix(message, "bad character") {
			message += `; a name with a dash or a slash needs index, as in (index .node.labels "a/b")`
		}
		return nil, errors.New("not a valid template: " + message)
	}
	return trees, nil
}

// Render executes the template. If expand is not nil, it is applied to the
// template's own text and string constants after parsing, so that what it puts
// there is never taken for a template.
func (t *Template) Render(scope engine.Scope, expand func(string) string) (string, error) {
	trees, err := parseTrees(t.source)
	if err != nil {
		return "", err
	}
	set := template.New(templateName).Option("missingkey=zero").Funcs(functions()).Funcs(template.FuncMap{printFunction: printable})
	for name, tree := range trees {
		prepare(tree.Root, expand)
		if _, err := set.AddParseTree(name, tree); err != nil {
			return "", fmt.Errorf("preparing the template: %w", err)
		}
	}
	var out boundedText
	if err := set.Execute(&out, t.known.values(scope, func(t time.Time) any { return timeText(t) })); err != nil {
		message := strings.TrimSpace(templatePrefix.ReplaceAllString(err.Error(), ""))
		return "", errors.New("the template failed " + message)
	}
	return out.text.String(), nil
}

// prepare expands the tree's constants, and sends all that it prints through printable.
func prepare(node parse.Node, expand func(string) string) {
	switch n := node.(type) {
	case *parse.TextNode:
		if expand != nil {
			n.Text = []byte(expand(string(n.Text)))
		}
	case *parse.StringNode:
		if expand != nil {
			n.Text = expand(n.Text)
		}
	case *parse.ActionNode:
		prepare(n.Pipe, expand)
		if len(n.Pipe.Decl) == 0 {
			n.Pipe.Cmds = append(n.Pipe.Cmds, &parse.CommandNode{
				NodeType: parse.NodeCommand, Args: []parse.Node{parse.NewIdentifier(printFunction)},
			})
		}
	default:
		for _, child := range children(node) {
			prepare(child, expand)
		}
	}
}

func children(node parse.Node) []parse.Node {
	var all []parse.Node
	switch n := node.(type) {
	case *parse.ListNode:
		if n != nil {
			all = n.Nodes
		}
	case *parse.PipeNode:
		if n != nil {
			for _, command := range n.Cmds {
				all = append(all, command.Args...)
			}
		}
	case *parse.ChainNode:
		all = []parse.Node{n.Node}
	case *parse.TemplateNode:
		all = []parse.Node{n.Pipe}
	case *parse.IfNode:
		all = []parse.Node{n.Pipe, n.List, n.ElseList}
	case *parse.WithNode:
		all = []parse.Node{n.Pipe, n.List, n.ElseList}
	case *parse.RangeNode:
		all = []parse.Node{n.Pipe, n.List, n.ElseList}
	}
	return all
}

type boundedText struct{ text strings.Builder }

func (b *boundedText) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > longestText {
		return 0, errors.New("by printing over 1 MiB")
	}
	return b.text.Write(p)
}
