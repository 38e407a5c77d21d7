package pipelines

import (
	"embed"
	"encoding/json"
	"io/fs"
	"slices"

	"github.com/lastcall-dev/lastcall/engine"
)

//go:embed defaults/*.yaml examples/*.yaml
var shipped embed.FS

// Shipped holds the pipelines that come with lastcall. Each file in defaults/
// has one pipeline and nothing else; each in examples/ is a whole configuration.
func Shipped() fs.FS { return shipped }

// Defaults returns the shipped files that handle the events of these sources.
func Defaults(sources []Source) []File {
	controller := slices.ContainsFunc(sources, func(s Source) bool { return s.Type.Role == engine.Controller })
	var files []File
	for _, candidate := range []struct {
		name  string
		event engine.EventType
		fits  bool
	}{
		{"spot", engine.SpotInterruption, true},
		{"rebalance", engine.RebalanceRecommendation, true},
		{"maintenance", engine.ScheduledMaintenance, true},
		{"scale-in", engine.LifecycleTerminate, !controller},
		{"scale-in-controller", engine.LifecycleTerminate, controller},
		{"launch", engine.LifecycleLaunch, slices.ContainsFunc(sources, hasGroupTag)},
		{"state-change", engine.InstanceStateChange, true},
		{"node-expiry", engine.NodeExpiry, true},
		{"node-condition", engine.NodeCondition, true},
	} {
		if candidate.fits && emitted(sources, candidate.event) {
			name := "defaults/" + candidate.name + ".yaml"
			data, _ := shipped.ReadFile(name) // embedded, so it is there
			files = append(files, File{Name: name, Data: data})
		}
	}
	return files
}

// hasGroupTag reports whether the source can tell that an instance with no Node yet is ours.
func hasGroupTag(s Source) bool {
	var settings struct{ GroupTag string }
	return json.Unmarshal(s.Settings, &settings) == nil && settings.GroupTag != ""
}
