// Package expr compiles CEL expressions and Go templates to functions of an [engine.Scope].
package expr

import (
	"maps"
	"slices"

	"github.com/lastcall-dev/lastcall/engine"
)

// FormatTime marks a field of the scope that holds a time.
const FormatTime = "time"

// Steps describes the outputs of each step that an expression may name. If it
// is nil, any name is accepted.
type Steps map[string]engine.Field

// Fields describes what expressions and templates see, for the reference.
func Fields() []engine.Field {
	return append(objects(), engine.Field{Name: "steps", Kind: engine.KindMap, Elem: new(stepField("", engine.Field{}))})
}

func (s Steps) root() *engine.Field {
	root := &engine.Field{Kind: engine.KindObject, Fields: Fields()}
	if s == nil {
		return root
	}
	steps := object("steps")
	for _, name := range slices.Sorted(maps.Keys(s)) {
		steps.Fields = append(steps.Fields, stepField(name, s[name]))
	}
	root.Fields[len(root.Fields)-1] = steps
	return root
}

func objects() []engine.Field {
	return []engine.Field{
		object("event",
			text("id", "The provider's id for the notice, or the run's id if it has none."),
			word("type", "What is about to happen.", engine.EventTypes()...),
			text("source", "The source that saw the event."),
			text("provider", "The cloud: `aws`, `gce` or `azure`."),
			text("instanceID", "The provider's name for the machine."),
			text("region", "The machine's region."),
			text("zone", "The machine's zone."),
			text("group", "The machine's scaling group, where that is known."),
			word("effect", "What the provider will do to the machine.", engine.EffectTerminate, engine.EffectStop,
				engine.EffectHibernate, engine.EffectReboot, engine.EffectMigrate, engine.EffectNone),
			text("description", "The notice in words."),
			instant("noticeTime", "When the provider issued the notice, or else when it was first seen."),
			instant("deadline", "When the provider takes the machine. Unset if it names no time."),
			table("attributes", "The provider's own fields."),
			flag("drill", "Whether an operator triggered the event."),
		),
		object("node",
			text("name", "The Node's name. Empty for an instance that has no Node."),
			text("uid", "The Node's UID."),
			text("providerID", "The Node's `spec.providerID`."),
			text("bootID", "The id of the machine's present boot."),
			flag("ready", "Whether the Node is Ready."),
			flag("unschedulable", "Whether the Node is cordoned."),
			instant("created", "When the Node was created."),
			table("labels", "The Node's labels."),
			table("annotations", "The Node's annotations."),
			table("conditions", "Each condition's status by its type: `True`, `False` or `Unknown`."),
		),
		object("run",
			text("id", "The run's id."),
			text("pipeline", "The pipeline's name."),
			word("outcome", "How the run went. It is `running` until the `finally` steps.",
				engine.Running, engine.Success, engine.Failure, engine.Timeout, engine.Withdrawn, engine.Lost),
			text("error", "Why the outcome is not `success`."),
			text("traceID", "The id of the run's trace."),
			instant("started", "When the run started."),
			flag("dryRun", "Whether this is a dry run."),
		),
	}
}

func stepField(name string, outputs engine.Field) engine.Field {
	if outputs.Kind == "" {
		outputs.Kind = engine.KindAny
	}
	outputs.Name, outputs.Doc = "outputs", "What the step's action returned."
	return object(name,
		word("outcome", "How the step went. It is `skipped` until the step starts.",
			engine.Running, engine.Success, engine.Failure, engine.Timeout, engine.Withdrawn, engine.Skipped),
		text("error", "Why the step failed."),
		outputs,
	)
}

func object(name string, fields ...engine.Field) engine.Field {
	return engine.Field{Name: name, Kind: engine.KindObject, Fields: fields}
}

func text(name, doc string) engine.Field {
	return engine.Field{Name: name, Kind: engine.KindString, Doc: doc}
}

func flag(name, doc string) engine.Field {
	return engine.Field{Name: name, Kind: engine.KindBoolean, Doc: doc}
}

func instant(name, doc string) engine.Field {
	return engine.Field{Name: name, Kind: engine.KindString, Format: FormatTime, Doc: doc}
}

func table(name, doc string) engine.Field {
	return engine.Field{Name: name, Kind: engine.KindMap, Elem: &engine.Field{Kind: engine.KindString}, Doc: doc}
}

func word[W ~string](name, doc string, words ...W) engine.Field {
	f := text(name, doc)
	for _, w := range words {
		f.Enum = append(f.Enum, string(w))
	}
	return f
}
