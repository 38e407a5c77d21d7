package pipelines

import (
	"sync"

	"github.com/lastcall-dev/lastcall/internal/redact"
)

// pluginEnv renders a plugin's environment, and remembers every secret that has been in it.
type pluginEnv struct {
	variables []keyed

	mu      sync.Mutex
	secrets secrets
	hider   redact.Secrets
}

// newPluginEnv leaves out the variables that are unresolved, and reports whether there were any.
func newPluginEnv(s *settings) (env *pluginEnv, partial bool) {
	env = &pluginEnv{secrets: secrets{}}
	if declared := s.places["env"].value; declared != nil {
		for _, variable := range declared.members {
			if s.vague(variable.value.path) {
				partial = true
				continue
			}
			variable.value.secret = secretName.MatchString(variable.key.marked)
			env.variables = append(env.variables, variable)
		}
	}
	return env, partial
}

func (e *pluginEnv) read() (map[string]string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	rendered, err := (&value{path: "env", members: e.variables}).renderMembers(nil, e.secrets)
	e.hider.Add(e.secrets.list()...)
	env := map[string]string{}
	for name, v := range rendered {
		env[name], _ = v.(string) // an empty value is nil
	}
	return env, err
}

// known returns every secret so far. A plugin that started before a rotation still has an old one.
func (e *pluginEnv) known() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.secrets.list()
}
