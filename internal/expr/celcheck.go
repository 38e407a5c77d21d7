package expr

import (
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"

	"github.com/lastcall-dev/lastcall/internal/humanize"
)

// celChecker finds what CEL's own checker cannot: unknown steps and outputs,
// which differ between pipelines, and words that a field never holds.
type celChecker struct {
	checker
	root place
	// local has the variables that macros such as exists bind.
	local map[string]bool
}

func (c *celChecker) check(tree ast.Expr) {
	c.local = map[string]bool{}
	ast.PreOrderVisit(tree, ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() == ast.ComprehensionKind {
			c.local[e.AsComprehension().IterVar()] = true
			c.local[e.AsComprehension().AccuVar()] = true
		}
	}))
	ast.PreOrderVisit(tree, ast.NewExprVisitor(func(e ast.Expr) {
		c.resolve(e)
		if e.Kind() != ast.CallKind {
			return
		}
		switch args := e.AsCall().Args(); e.AsCall().FunctionName() {
		case operators.Equals, operators.NotEquals:
			c.compareWith(args[0], args[1])
			c.compareWith(args[1], args[0])
		case operators.In:
			if args[1].Kind() == ast.ListKind {
				c.compareWith(args[0], args[1].AsList().Elements()...)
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
			c.faultf("put the word in quotes, as in %s == %q", p.path, other.AsIdent())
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
