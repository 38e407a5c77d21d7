package pipelines

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/expr"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// settings are those of one step, source or plugin, while they are checked.
type settings struct {
	l     *loader
	noun  string
	field engine.Field
	// view is what templates can see; without one there are no templates.
	view   *view
	root   *value
	places map[string]place
}

// place is where a setting stands, for faults that name it by its path.
type place struct {
	at    position
	value *value
	field engine.Field
	// vagueKey is set if the setting's key is a template or is unresolved.
	vagueKey bool
}

// settings compiles n, which may be nil, against f. Faults of the whole are reported at at.
func (l *loader) settings(n *node, at position, f engine.Field, noun string, view *view) *settings {
	s := &settings{l: l, noun: noun, field: f, view: view, places: map[string]place{}}
	if n != nil && n.Kind != yamltree.Mapping && n.Kind != yamltree.Null {
		l.object(n, f, "the settings of "+noun)
		s.root = &value{faulty: true}
	} else {
		if n == nil || n.Kind == yamltree.Null {
			n = &node{At: at, Kind: yamltree.Mapping}
		}
		s.root = s.compile(n, f, "")
	}
	s.places[""] = place{at: at, value: s.root}
	return s
}

func (s *settings) compile(n *node, f engine.Field, path string) *value {
	v := &value{path: path, secret: f.Secret}
	s.places[path] = place{at: n.At, value: v, field: f}
	if f.Format == "selector" && n.Kind == yamltree.Mapping {
		n = s.l.selectorText(n)
	}
	switch open := f.Kind == engine.KindAny; {
	case n.Kind == yamltree.Null:
	case n.Refused:
		v.faulty = true
	case f.Item().Format == stepFormat && s.view != nil && s.view.nest != nil:
		v.literal = s.view.nest(n)
	case open && s.view != nil && yamltree.Find(n.Entries, celKey) != nil:
		s.compileExpression(v, n)
	case n.Kind == yamltree.Sequence && open:
		s.compileItems(v, n.Items, f.Item())
	case n.Kind != yamltree.Scalar && f.Kind == engine.KindList:
		s.compileItems(v, n.List(), f.Item())
	case n.Kind == yamltree.Mapping && (open || f.Kind == engine.KindMap):
		s.compileMap(v, n, f.Item())
	case f.Kind == engine.KindObject && (n.Kind != yamltree.Scalar || n.Text != ""):
		s.compileObject(v, n, f)
	case f.Kind == engine.KindMap && (n.Kind != yamltree.Scalar || n.Text != ""):
		s.l.errorf(n.At, "%s: expected keys with values, but found %s", path, n.Kind)
		v.faulty = true
	case n.Kind != yamltree.Scalar:
		s.l.errorf(n.At, "%s: expected a single %s, but found %s", path, f.Kind, n.Kind)
		v.faulty = true
	case open && typed(n) != nil:
		v.literal = typed(n)
	default:
		for f.Kind == engine.KindList {
			f = f.Item()
		}
		s.compileScalar(v, n, f)
	}
	return v
}

// celKey makes a value in a free-form setting the result of an expression.
const celKey = "$cel"

func (s *settings) compileExpression(v *value, n *node) {
	source := n.Get(celKey)
	if len(n.Entries) > 1 || source.Kind != yamltree.Scalar || strings.Contains(source.Text, "${") {
		s.l.errorf(n.At, "%s: %s stands alone, and takes one expression with no ${} in it, as in {%[2]s: node.labels}", v.path, celKey)
		v.faulty = true
		return
	}
	var err error
	if v.expression, err = expr.Value(source.Text, s.view.known()); err != nil {
		s.l.expressionFaults(source.At, v.path, err)
		v.faulty = true
		return
	}
	s.l.checkUses(source.At, s.view, v.expression.Uses)
}

func (s *settings) compileItems(v *value, items []*node, f engine.Field) {
	v.items = []*value{}
	for i, item := range items {
		v.items = append(v.items, s.compile(item, f, join(v.path, strconv.Itoa(i))))
	}
}

func (s *settings) compileMap(v *value, n *node, f engine.Field) {
	v.members = []keyed{}
	for _, e := range n.Entries {
		key := s.text(e.Key)
		name, _ := key.render(nil, false, s.l.secrets) // a file that has just gone is reported with the values
		m := keyed{key, s.compile(e.Value, f, join(v.path, name))}
		s.places[m.value.path] = place{at: e.Key.At, value: m.value, field: f, vagueKey: key.template != nil || key.unresolved}
		v.members = append(v.members, m)
	}
}

func (s *settings) compileObject(v *value, n *node, f engine.Field) {
	o := s.l.object(n, f, cmp.Or(v.path, s.noun))
	v.members, v.faulty = []keyed{}, n.Kind != yamltree.Mapping
	for _, field := range f.Fields {
		if e, ok := o.entries[field.Name]; ok {
			field.Secret = field.Secret || f.Secret
			v.members = append(v.members, keyed{&text{marked: field.Name}, s.compile(e.Value, field, join(v.path, field.Name))})
		}
	}
}

func (s *settings) compileScalar(v *value, n *node, f engine.Field) {
	v.standIn = standIn(f)
	if f.Format == "cel" {
		v.text = s.l.text(n)
	} else {
		v.text = s.text(n)
	}
	written, err := v.text.render(nil, f.Secret, s.l.secrets)
	if err != nil || v.unknown() || strings.TrimSpace(written) == "" {
		return
	}
	switch f.Format {
	case "cel":
		if condition, err := expr.Condition(written, s.view.known()); err != nil {
			s.l.expressionFaults(n.At, v.path, err)
		} else if s.view != nil {
			if s.view.background {
				// It can wait for a later step.
				condition.Steps = nil
			}
			s.l.checkUses(n.At, s.view, condition.Uses)
		}
	case "selector":
		// The action would find the same fault.
		v.faulty = labels.MatchesNothing(s.l.parseSelector(n.At, v.path, written))
	}
}

// text compiles a scalar that may be a template.
func (s *settings) text(n *node) *text {
	t := s.l.text(n)
	if s.view == nil || !expr.IsTemplate(t.marked) {
		return t
	}
	var err error
	switch t.template, err = expr.Parse(t.marked, s.view.known()); {
	case err == nil:
		s.l.checkUses(n.At, s.view, t.template.Uses)
	case strings.Contains(err.Error(), "U+E000"):
		s.l.errorf(n.At, `inside {{ }}, a reference needs quotes, as in "${NAME}"`)
	default:
		s.l.expressionFaults(n.At, "", err)
	}
	t.unresolved = t.unresolved || err != nil
	return t
}

// normalize reports the faults that the field's description shows. It returns
// the settings with stand-ins for what is unknown or faulty, or nil if too much is wrong.
func (s *settings) normalize() json.RawMessage {
	for range 2 {
		tree, err := s.root.render(nil, s.l.secrets)
		if err != nil || s.root.faulty {
			s.report(err)
			return nil
		}
		normal, err := s.field.Normalize(encode(tree))
		if err == nil {
			return normal
		}
		s.report(err)
		for _, fault := range engine.FieldErrors(err) {
			if p, ok := s.places[fault.Path]; ok {
				p.value.faulty, p.value.standIn = true, standIn(p.field)
			}
		}
	}
	return nil
}

// report gives each fault its position, less those that a stand-in may have caused.
func (s *settings) report(err error) {
	for _, fault := range engine.FieldErrors(err) {
		if s.vague(fault.Path) {
			continue
		}
		path := fault.Path
		for s.places[path].value == nil {
			path = path[:max(strings.LastIndex(path, "."), 0)]
		}
		if fault.Path != "" && strings.HasPrefix(fault.Message, "is required") {
			s.l.add(s.places[path].at, fault.Warning, "%s: %s %s", s.noun, fault.Path, fault.Message)
		} else {
			s.l.add(s.places[path].at, fault.Warning, "%s: %s", cmp.Or(fault.Path, s.noun), fault.Message)
		}
	}
}

// vague reports whether the setting at path is, holds or lies in one that is not known yet.
func (s *settings) vague(path string) bool {
	for other, p := range s.places {
		related := other == path || strings.HasPrefix(other, path+".") || strings.HasPrefix(path, other+".")
		if related && other != "" && (p.vagueKey || p.value.unknown()) {
			return true
		}
	}
	return false
}

func (s *settings) hasStandIn() bool {
	for _, p := range s.places {
		if p.vagueKey || p.value.unknown() {
			return true
		}
	}
	return false
}

// static leaves out the settings that depend on the event.
func (s *settings) static() engine.Settings {
	fixed, field := &value{members: []keyed{}}, s.field
	field.Fields = nil
	for _, m := range s.root.members {
		if m.key.template == nil && !m.value.templated() {
			fixed.members = append(fixed.members, m)
		}
	}
	for _, f := range s.field.Fields {
		f.Required = false
		field.Fields = append(field.Fields, f)
	}
	static, _ := fixed.settings(field, nil) // normalize has reported any fault
	return static
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
