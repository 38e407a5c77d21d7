package expr

import (
	"maps"
	"slices"
	"text/template"
	"text/template/parse"

	"github.com/lastcall-dev/lastcall/internal/humanize"
)

var builtins = []string{
	"and", "call", "eq", "ge", "gt", "html", "index", "js", "le", "len", "lt", "ne",
	"not", "or", "print", "printf", "println", "slice", "urlquery",
}

// templateChecker follows the dot and the variables through a template.
type templateChecker struct {
	checker
	trees     map[string]*parse.Tree
	functions template.FuncMap
}

// variables maps each variable, and the dot, to where it stands.
type variables map[string]place

func (c *templateChecker) check(root place) {
	for _, name := range slices.Sorted(maps.Keys(c.trees)) {
		vars := variables{}
		if name == templateName {
			vars["."], vars["$"] = root, root
		}
		c.list(c.trees[name].Root, vars)
	}
}

func (c *templateChecker) list(list *parse.ListNode, vars variables) {
	for _, node := range children(list) {
		switch n := node.(type) {
		case *parse.ActionNode:
			c.pipe(n.Pipe, vars)
		case *parse.TemplateNode:
			if c.trees[n.Name] == nil {
				c.faultf("no template %q is defined here", n.Name)
			}
			c.pipe(n.Pipe, vars)
		case *parse.IfNode:
			c.branch(&n.BranchNode, vars)
		case *parse.WithNode:
			c.branch(&n.BranchNode, vars)
		case *parse.RangeNode:
			c.branch(&n.BranchNode, vars)
		}
	}
}

func (c *templateChecker) branch(b *parse.BranchNode, outer variables) {
	vars := maps.Clone(outer)
	value := c.pipe(b.Pipe, vars)
	c.list(b.ElseList, maps.Clone(vars))
	switch b.NodeType {
	case parse.NodeWith:
		vars["."] = value
	case parse.NodeRange:
		vars["."] = item(value)
		for i, v := range b.Pipe.Decl {
			delete(vars, v.Ident[0])
			if i == len(b.Pipe.Decl)-1 {
				vars[v.Ident[0]] = item(value)
			}
		}
	}
	c.list(b.List, vars)
}

func (c *templateChecker) pipe(pipe *parse.PipeNode, vars variables) (value place) {
	if pipe == nil {
		return value
	}
	for _, command := range pipe.Cmds {
		value = c.command(command, vars)
	}
	for _, v := range pipe.Decl {
		vars[v.Ident[0]] = value
	}
	return value
}

func (c *templateChecker) command(command *parse.CommandNode, vars variables) place {
	var args []place
	for _, arg := range command.Args {
		args = append(args, c.operand(arg, vars))
	}
	function, ok := command.Args[0].(*parse.IdentifierNode)
	if !ok || len(args) < 2 {
		return args[0]
	}
	switch function.Ident {
	case "index":
		at := args[1]
		for _, key := range command.Args[2:] {
			if name, ok := key.(*parse.StringNode); ok {
				at = c.enter(at, name.Text)
			} else {
				at = item(at)
			}
		}
		return at
	case "dateInZone", "date_in_zone", "htmlDateInZone":
		if zone, ok := command.Args[len(args)-1].(*parse.StringNode); ok && len(args) > 2 {
			c.zone(zone.Text)
		}
	case "eq", "ne":
		for _, arg := range command.Args[1:] {
			if word, ok := arg.(*parse.StringNode); ok {
				for _, subject := range args[1:] {
					c.compare(subject, word.Text)
				}
			}
		}
	}
	return place{}
}

func (c *templateChecker) operand(node parse.Node, vars variables) place {
	var at place
	var names []string
	switch n := node.(type) {
	case *parse.DotNode:
		at = vars["."]
	case *parse.FieldNode:
		at, names = vars["."], n.Ident
	case *parse.VariableNode:
		at, names = vars[n.Ident[0]], n.Ident[1:]
	case *parse.ChainNode:
		at, names = c.operand(n.Node, vars), n.Field
	case *parse.PipeNode:
		at = c.pipe(n, vars)
	case *parse.IdentifierNode:
		c.function(n.Ident)
	}
	for _, name := range names {
		at = c.enter(at, name)
	}
	return at
}

func (c *templateChecker) function(name string) {
	switch {
	case c.functions[name] != nil || slices.Contains(builtins, name):
	case slices.Contains(withheld, name):
		c.faultf("templates cannot use %s; for a variable, write ${NAME}", name)
	case slices.Contains(Steps(nil).root().Names(), name):
		c.faultf("in a template %s needs a leading dot: write .%s", name, name)
	default:
		c.faultf("there is no function %q%s", name, humanize.Hint(name, slices.Sorted(maps.Keys(c.functions))))
	}
}
