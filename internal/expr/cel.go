package expr

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/lastcall-dev/lastcall/engine"
)

// costLimit stops a runaway expression within a fraction of a second.
const costLimit = 250_000

// Expression is a compiled CEL expression that gives a T.
type Expression[T bool | string | json.RawMessage] struct {
	Uses

	known   Steps
	program cel.Program
}

// Condition compiles an expression that is true or false. Its error joins every fault found.
func Condition(source string, steps Steps) (*Expression[bool], error) {
	return compile[bool](source, steps, types.BoolType)
}

// String compiles an expression that gives text.
func String(source string, steps Steps) (*Expression[string], error) {
	return compile[string](source, steps, types.StringType)
}

// Value compiles an expression that gives anything that JSON can hold.
func Value(source string, steps Steps) (*Expression[json.RawMessage], error) {
	return compile[json.RawMessage](source, steps, nil)
}

func compile[T bool | string | json.RawMessage](source string, steps Steps, want *types.Type) (*Expression[T], error) {
	env, err := environment()
	if err != nil {
		return nil, fmt.Errorf("setting up CEL: %w", err)
	}
	c := celChecker{checker: checker{indexForm: "steps[%q]"}, root: place{field: steps.root()}}
	tree, issues := env.Parse(source)
	if issues.Err() != nil {
		return nil, c.syntaxError(source, issues)
	}
	c.check(tree.NativeRep().Expr())
	if err := c.err(); err != nil {
		return nil, err
	}
	if tree, issues = env.Check(tree); issues.Err() != nil {
		for _, issue := range issues.Errors() {
			c.faultf("%s", strings.TrimSuffix(issue.Message, " (in container '')"))
		}
		return nil, c.err()
	}
	if got := tree.OutputType(); want != nil && !got.IsExactType(want) && !got.IsExactType(types.DynType) {
		return nil, fmt.Errorf("the expression gives a value of type %s, and must give a %s", got, want)
	}
	program, err := env.Program(tree, cel.CostLimit(costLimit), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, err
	}
	return &Expression[T]{Uses: c.uses, known: steps, program: program}, nil
}

// syntaxError reports the first fault only, since the parser's later ones follow from it.
func (c *celChecker) syntaxError(source string, issues *cel.Issues) error {
	first := issues.Errors()[0]
	message, _, _ := strings.Cut(strings.TrimPrefix(first.Message, "Syntax error: "), " expecting {")
	if strings.Contains(source, "{{") {
		message = "this is CEL, not a template: leave out the braces and the leading dot, as in node.name"
	}
	c.faultf("not a valid expression at character %d: %s", max(first.Location.Column(), 0)+1, message)
	return c.err()
}

// Eval is safe for concurrent use.
func (e *Expression[T]) Eval(scope engine.Scope) (T, error) {
	values := e.known.values(scope, func(t time.Time) any {
		if t.IsZero() {
			return nil
		}
		return t
	})
	values["now"] = time.Now()
	var result T
	out, _, err := e.program.Eval(values)
	if err != nil {
		return result, fmt.Errorf("evaluating the expression: %w", err)
	}
	if encoded, ok := any(&result).(*json.RawMessage); ok {
		value, err := out.ConvertToNative(reflect.TypeFor[*structpb.Value]())
		if err == nil {
			*encoded, err = json.Marshal(value.(*structpb.Value).AsInterface())
		}
		if err != nil {
			return result, fmt.Errorf("the expression gave a value of type %s, which JSON cannot hold", out.Type().TypeName())
		}
		return result, nil
	}
	result, ok := out.Value().(T)
	if !ok {
		return result, fmt.Errorf("the expression gave a value of type %s, and must give a %T", out.Type().TypeName(), result)
	}
	return result, nil
}
