package expr

import (
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

// celChecker finds what CEL's own checker cannot: unknown steps and outputs,
// which differ between pipelines, and words that a field never holds.
type celChecker struct {
	checker
	root place
	// local has the variables that macros such as exists bind.
	local map[string]bool
	// items has what each of them stands for, where that is an item of a known list.
	items map[string]place
	// tested has the keys, as PATH.KEY, whose presence the expression asks about.
	tested map[string]bool
}

func (c *celChecker) check(tree ast.Expr) {
	c.local, c.items, c.tested = map[string]bool{}, map[string]place{}, map[string]bool{}
	ast.PreOrderVisit(tree, ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() == ast.ComprehensionKind {
			c.local[e.AsComprehension().IterVar()] = true
			c.local[e.AsComprehension().AccuVar()] = true
		}
	}))
	defer c.checkKeys(tree)
	ast.PreOrderVisit(tree, ast.NewExprVisitor(func(e ast.Expr) {
		if p := c.resolve(e); e.Kind() == ast.SelectKind && e.AsSelect().IsTestOnly() {
			c.tested[p.path] = true
		}
		if e.Kind() == ast.ComprehensionKind {
			list, variable := c.resolve(e.AsComprehension().IterRange()), e.AsComprehension().IterVar()
			if list.bound, c.items[variable] = true, (place{}); list.field != nil && list.field.Kind == engine.KindList {
				c.items[variable] = item(list)
			}
		}
		if e.Kind() != ast.CallKind {
			return
		}
		args, function := e.AsCall().Args(), e.AsCall().FunctionName()
		if strings.HasPrefix(function, "get") && len(args) == 1 {
			// CEL also takes an offset, such as +01:00.
			if zone, ok := literal(args[0]); ok && !strings.Contains(zone, ":") {
				c.zone(zone)
			}
		}
		switch function {
		case operators.OptIndex, operators.OptSelect:
			c.tested[c.resolve(e).path] = true
		case operators.Equals, operators.NotEquals:
			c.compareWith(args[0], args[1])
			c.compareWith(args[1], args[0])
		case operators.In:
			if key, ok := literal(args[0]); ok {
				c.tested[c.resolve(args[1]).path+"."+key] = true
			}
			if args[1].Kind() == ast.ListKind {
				c.compareWith(args[0], args[1].AsList().Elements()...)
			}
		}
	}))
}

// checkKeys warns of a label or an annotation that is read without a look at whether it is there.
func (c *celChecker) checkKeys(tree ast.Expr) {
	ast.PreOrderVisit(tree, ast.NewExprVisitor(func(e ast.Expr) {
		path := c.resolve(e).path
		for _, of := range []string{"node.labels", "node.annotations", "pod.labels", "pod.annotations"} {
			if key, ok := strings.CutPrefix(path, of+"."); ok && !c.tested[path] {
				c.warnf(`%s[%q] is an error where that key is missing, and a condition with an error does not hold: write %[1]s[?%[2]q].orValue("")`, of, key)
			}
		}
	}))
}

func (c *celChecker) compareWith(subject ast.Expr, others ...ast.Expr) {
	p := c.resolve(subject)
	for _, other := range others {
		if word, ok := literal(other); ok {
			c.compare(p, word)
		} else if other.Kind() == ast.IdentKind && !c.local[other.AsIdent()] && p.field != nil && (p.field.Enum != nil || p.path == "event.type") {
			c.faultAt(p, "put the word in quotes, as in %s == %q", p.path, other.AsIdent())
		}
	}
}

func literal(e ast.Expr) (string, bool) {
	if e.Kind() != ast.LiteralKind {
		return "", false
	}
	word, ok := e.AsLiteral().Value().(string)
	return word, ok
}

func (c *celChecker) resolve(e ast.Expr) place {
	switch e.Kind() {
	case ast.IdentKind:
		// Other names may be types or libraries, which CEL's checker knows.
		name := e.AsIdent()
		if c.items[name].field != nil {
			return c.items[name]
		}
		if !c.local[name] && name != "now" && (name == "pod" || humanize.Closest(name, []string{"event", "node", "run", "steps"}) != "") {
			return c.enter(c.root, name)
		}
	case ast.SelectKind:
		return c.enter(c.resolve(e.AsSelect().Operand()), e.AsSelect().FieldName())
	case ast.CallKind:
		switch args := e.AsCall().Args(); e.AsCall().FunctionName() {
		case operators.Index, operators.OptIndex, operators.OptSelect:
			if name, ok := literal(args[1]); ok {
				return c.enter(c.resolve(args[0]), name)
			}
			return item(c.resolve(args[0]))
		}
	}
	return place{}
}
