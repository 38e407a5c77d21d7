package wire

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lastcall-dev/lastcall/engine"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

var roles = map[pb.Role]engine.Role{pb.Role_ROLE_AGENT: engine.Agent, pb.Role_ROLE_CONTROLLER: engine.Controller}

// EncodeSource describes a source.
func EncodeSource(s engine.SourceType, maxSilence time.Duration) *pb.Source {
	out := &pb.Source{Name: s.Name, Summary: s.Summary, Doc: s.Doc, Config: encodeField(s.Config), Role: keyOf(roles, s.Role), MaxSilence: durationpb.New(maxSilence)}
	for _, t := range s.Events {
		out.EventTypes = append(out.EventTypes, string(t))
	}
	return out
}

// DecodeSource checks a description and returns a source that has no functions yet.
func DecodeSource(s *pb.Source) (out engine.SourceType, err error) {
	out = engine.SourceType{Name: s.GetName(), Summary: s.GetSummary(), Doc: s.GetDoc(), Role: roles[s.GetRole()]}
	switch {
	case !actionName.MatchString(out.Name):
		return out, fmt.Errorf("the source name %q must be letters, digits, dots, hyphens and underscores", out.Name)
	case out.Role == "" || len(s.GetEventTypes()) == 0:
		return out, fmt.Errorf("source %s needs a role, and at least one type of event", out.Name)
	}
	for _, name := range s.GetEventTypes() {
		t := engine.EventType(name)
		if builtin := t.Properties().Effect != ""; !t.Valid() || builtin && !t.Properties().Open {
			return out, fmt.Errorf("source %s cannot report the type %.70q", out.Name, name)
		}
		out.Events = append(out.Events, t)
	}
	if out.Config, err = decodeRoot("config", s.GetConfig()); err != nil {
		return out, fmt.Errorf("source %s: %w", out.Name, err)
	}
	return out, nil
}

// EncodeNotice takes of the event only what a source may say.
func EncodeNotice(node string, e engine.Event) *pb.Notice {
	return &pb.Notice{
		Type: Text(string(e.Type)), Node: Text(node), Id: Text(e.ID), Effect: Text(string(e.Effect)), Description: Text(e.Description),
		NoticeTime: encodeTime(e.NoticeTime), Deadline: encodeTime(e.Deadline), Attributes: texts(e.Attributes),
	}
}

// DecodeNotice returns an event that names no machine yet.
func DecodeNotice(n *pb.Notice) engine.Event {
	return engine.Event{
		Type: engine.EventType(n.GetType()), ID: n.GetId(), Effect: engine.Effect(n.GetEffect()), Description: n.GetDescription(),
		NoticeTime: decodeTime(n.GetNoticeTime()), Deadline: decodeTime(n.GetDeadline()), Attributes: n.GetAttributes(),
	}
}
