package wire

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lastcall-dev/lastcall/engine"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

var traits = map[pb.Trait]engine.Traits{
	pb.Trait_TRAIT_NEEDS_NODE:     engine.NeedsNode,
	pb.Trait_TRAIT_ENDLESS:        engine.Endless,
	pb.Trait_TRAIT_DESTRUCTIVE:    engine.Destructive,
	pb.Trait_TRAIT_COMPLETES_HOOK: engine.CompletesHook,
	pb.Trait_TRAIT_DRAINS:         engine.Drains,
	pb.Trait_TRAIT_NEEDS_POD:      engine.NeedsPod,
}

var kinds = map[pb.Kind]engine.Kind{
	pb.Kind_KIND_STRING:   engine.KindString,
	pb.Kind_KIND_INTEGER:  engine.KindInteger,
	pb.Kind_KIND_NUMBER:   engine.KindNumber,
	pb.Kind_KIND_BOOLEAN:  engine.KindBoolean,
	pb.Kind_KIND_DURATION: engine.KindDuration,
	pb.Kind_KIND_LIST:     engine.KindList,
	pb.Kind_KIND_MAP:      engine.KindMap,
	pb.Kind_KIND_OBJECT:   engine.KindObject,
	pb.Kind_KIND_ANY:      engine.KindAny,
}

var actionName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// EncodeAction describes an action.
func EncodeAction(a *engine.Action) *pb.Action {
	out := &pb.Action{
		Name: a.Name, Summary: a.Summary, Doc: a.Doc,
		Config: encodeField(a.Config), Outputs: encodeField(a.Outputs),
		HasPlan: a.Plan != nil, HasUndo: a.Undo != nil,
	}
	if a.Timeout > 0 {
		out.Timeout = durationpb.New(a.Timeout)
	}
	for name, trait := range traits {
		if a.Traits.Has(trait) {
			out.Traits = append(out.Traits, name)
		}
	}
	slices.Sort(out.Traits)
	return out
}

func encodeField(f engine.Field) *pb.Field {
	out := &pb.Field{
		Name: f.Name, Kind: keyOf(kinds, f.Kind), Doc: f.Doc, Default: f.Default,
		Allowed: f.Enum, Required: f.Required, Secret: f.Secret, Format: f.Format,
	}
	if f.Elem != nil {
		out.Elem = encodeField(*f.Elem)
	}
	for _, member := range f.Fields {
		out.Fields = append(out.Fields, encodeField(member))
	}
	return out
}

// DecodeAction checks a description and returns an action that has no functions yet.
func DecodeAction(a *pb.Action) (*engine.Action, error) {
	if !actionName.MatchString(a.GetName()) {
		return nil, fmt.Errorf("the action name %q must be letters, digits, dots, hyphens and underscores", a.GetName())
	}
	config, configErr := decodeRoot("config", a.GetConfig())
	outputs, outputsErr := decodeRoot("outputs", a.GetOutputs())
	if err := errors.Join(configErr, outputsErr); err != nil {
		return nil, fmt.Errorf("action %s: %w", a.GetName(), err)
	}
	out := &engine.Action{
		Name: a.GetName(), Summary: a.GetSummary(), Doc: a.GetDoc(),
		Config: config, Outputs: outputs, Timeout: max(0, a.GetTimeout().AsDuration()),
	}
	for _, trait := range a.GetTraits() {
		out.Traits |= traits[trait]
	}
	return out, nil
}

func decodeRoot(path string, f *pb.Field) (engine.Field, error) {
	switch f.GetKind() {
	case pb.Kind_KIND_OBJECT, pb.Kind_KIND_MAP, pb.Kind_KIND_ANY:
		return decodeField(path, f)
	}
	if f == nil {
		return engine.Field{Kind: engine.KindObject}, nil
	}
	return engine.Field{}, fmt.Errorf("%s must be of KIND_OBJECT, KIND_MAP or KIND_ANY, not %s", path, f.GetKind())
}

func decodeField(path string, f *pb.Field) (engine.Field, error) {
	out := engine.Field{
		Name: f.GetName(), Kind: kinds[f.GetKind()], Doc: f.GetDoc(), Default: f.GetDefault(),
		Enum: f.GetAllowed(), Required: f.GetRequired(), Secret: f.GetSecret(), Format: f.GetFormat(),
	}
	switch {
	case f.GetKind() == pb.Kind_KIND_UNSPECIFIED:
		return out, fmt.Errorf("%s has no kind", path)
	case out.Kind == "": // a kind from a later release
		out.Kind = engine.KindAny
	case out.Kind == engine.KindList || out.Kind == engine.KindMap:
		out.Elem = &engine.Field{Kind: engine.KindAny}
		if f.GetElem() != nil {
			var err error
			if *out.Elem, err = decodeField(path+".elem", f.GetElem()); err != nil {
				return out, err
			}
		}
	}
	seen := map[string]bool{"": true}
	for _, member := range f.GetFields() {
		if seen[member.GetName()] {
			return out, fmt.Errorf("each field of %s needs a name of its own, and %q is not", path, member.GetName())
		}
		seen[member.GetName()] = true
		decoded, err := decodeField(path+"."+member.GetName(), member)
		if err != nil {
			return out, err
		}
		out.Fields = append(out.Fields, decoded)
	}
	if out.Default != "" {
		alone := engine.Field{Kind: engine.KindObject, Fields: []engine.Field{out}}
		if _, err := alone.Normalize(nil); err != nil {
			return out, fmt.Errorf("the default of %s is wrong: %w", path, err)
		}
	}
	return out, nil
}

// EncodeFaults takes apart an error from Validate.
func EncodeFaults(err error) []*pb.Fault {
	var out []*pb.Fault
	for _, fault := range engine.FieldErrors(err) {
		out = append(out, &pb.Fault{Path: Line(fault.Path), Message: Line(fault.Message), Warning: fault.Warning})
	}
	return out
}

// DecodeFaults is nil if there are none.
func DecodeFaults(faults []*pb.Fault) error {
	var all []error
	for _, fault := range faults {
		all = append(all, &engine.FieldError{Path: Line(fault.GetPath()), Message: Line(fault.GetMessage()), Warning: fault.GetWarning()})
	}
	return errors.Join(all...)
}
