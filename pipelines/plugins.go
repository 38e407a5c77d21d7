package pipelines

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

var (
	pluginName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)
	checksum   = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// ErrStarting is for [Options.OpenPlugin] to say that it has not waited for the plugin, which is no fault.
var ErrStarting = errors.New("it is still starting")

// opening is one plugin on its way to being started.
type opening struct {
	Plugin
	at position
	// partial is set if some of the declaration is unresolved, which may be why it cannot start.
	partial bool
	actions []*engine.Action
	err     error
}

func (l *loader) loadPlugins(ctx context.Context) {
	var all []*opening
	var wg sync.WaitGroup
	for _, e := range l.plugins {
		l.unopened[e.Key.Text] = true
		o, startable := l.declare(e)
		l.config.Plugins = append(l.config.Plugins, o.Plugin)
		if startable && l.options.OpenPlugin != nil {
			all = append(all, o)
			wg.Go(func() { o.actions, o.err = l.options.OpenPlugin(ctx, o.Plugin) })
		}
	}
	wg.Wait()
	for _, o := range all {
		if errors.Is(o.err, ErrStarting) {
			continue
		}
		if o.err != nil {
			l.add(o.at, !l.options.Validating || o.partial, "%v", o.err)
			continue
		}
		delete(l.unopened, o.Name)
		if l.options.PluginSources != nil {
			l.config.PluginSources = append(l.config.PluginSources, l.options.PluginSources(o.Name)...)
		}
		for _, action := range o.actions {
			named := *action
			named.Name = o.Name + "/" + action.Name
			l.actions[named.Name] = &named
			l.config.PluginActions = append(l.config.PluginActions, &named)
		}
	}
}

func (l *loader) declare(e entry) (o *opening, startable bool) {
	o = &opening{Plugin: Plugin{Name: e.Key.Text}, at: e.Key.At}
	before := l.errors
	if !pluginName.MatchString(o.Name) {
		l.errorf(o.at, "a plugin's name may have only letters, digits, dots, dashes and underscores")
	}
	s := l.settings(e.Value, o.at, pluginKeys, "the plugin "+o.Name, nil)
	var declared struct {
		Command              []string
		Env                  map[string]string
		SHA256, StartTimeout string
	}
	if json.Unmarshal(s.normalize(), &declared) != nil {
		return o, false
	}
	o.Command, o.SHA256 = declared.Command, strings.ToLower(strings.TrimSpace(declared.SHA256))
	if len(o.Command) == 0 || o.Command[0] == "" {
		s.report(engine.Invalid("command", "must name a program"))
	}
	if o.SHA256 != "" && !checksum.MatchString(o.SHA256) {
		s.report(engine.Invalid("sha256", "must be 64 hexadecimal digits, as sha256sum prints them"))
	}
	if o.StartTimeout, _ = time.ParseDuration(declared.StartTimeout); o.StartTimeout <= 0 {
		s.report(engine.Invalid("startTimeout", "must be longer than zero"))
	}
	for name := range declared.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			s.report(engine.Invalid("env."+name, "is not the name of a variable"))
		}
	}
	env, partial := newPluginEnv(s)
	o.ReadEnv, o.Redact, o.partial, o.env = env.read, env.hider.Text, partial, env
	_, err := env.read()
	s.report(err)
	maps.Copy(l.secrets, env.secrets)
	return o, l.errors == before && !s.vague("command") && !s.vague("sha256")
}

// environmentOf returns that of the plugin which serves an action or a source, or nil.
func (l *loader) environmentOf(action string) *pluginEnv {
	name, _, isPlugin := strings.Cut(action, "/")
	if i := slices.IndexFunc(l.config.Plugins, func(p Plugin) bool { return p.Name == name }); isPlugin && i >= 0 {
		return l.config.Plugins[i].env
	}
	return nil
}

// action finds what a step uses. If that is not known, it returns one that
// accepts any settings, so that the rest of the step can be checked.
func (l *loader) action(name string, at position) *engine.Action {
	if action := l.actions[name]; action != nil {
		return action
	}
	plugin, short, isPlugin := strings.Cut(name, "/")
	names := slices.Sorted(maps.Keys(l.actions))
	switch {
	case isPlugin && short != "" && l.unopened[plugin]:
		if l.options.LatePlugin != nil {
			return unchecked(name, l.options.LatePlugin(plugin, short))
		}
	case isPlugin && yamltree.Find(l.plugins, plugin) != nil:
		names = slices.DeleteFunc(names, func(other string) bool { return !strings.HasPrefix(other, plugin+"/") })
		l.errorf(at, "the plugin %s has no action %q%s", plugin, short, humanize.Hint(name, names))
	case isPlugin && l.incomplete:
	case isPlugin && humanize.Closest(name, names) == "":
		l.errorf(at, "no plugin %q is declared under plugins", plugin)
	case yamltree.Find(l.groups, name) != nil:
		l.errorf(at, "%q is a step group, not an action: write include: %s", name, name)
	default:
		l.errorf(at, "unknown action %q%s", name, humanize.Hint(name, names))
	}
	return unchecked(name, nil)
}

func unchecked(name string, late *engine.Action) *engine.Action {
	action := engine.Action{
		Validate: func(context.Context, json.RawMessage) error { return nil },
		Run: func(context.Context, *engine.Call, json.RawMessage) (json.RawMessage, error) {
			return nil, engine.Permanent(fmt.Errorf("%s was not available when the configuration was loaded", name))
		},
	}
	if late != nil {
		action = *late
	}
	action.Name, action.Config, action.Outputs = name, engine.Field{Kind: engine.KindAny}, engine.Field{Kind: engine.KindAny}
	return &action
}
