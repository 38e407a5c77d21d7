package importcmd

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

var placementKeys = []string{"nodeSelector", "affinity", "tolerations"}

// place keeps one of the placement keys, and reports whether it has anything in it.
func (in *installation) place(key string, value *yamltree.Node) bool {
	if key == "nodeSelector" {
		// The chart has a DaemonSet for each system.
		value = &yamltree.Node{Kind: value.Kind, Entries: slices.Clone(value.Entries)}
		value.DropEntries(func(label string) bool { return strings.HasSuffix(label, "kubernetes.io/os") })
	}
	if len(value.Items)+len(value.Entries) == 0 {
		return false
	}
	if in.placement == nil {
		in.placement = map[string]verbatim{}
	}
	in.placement[key] = verbatim{value}
	return true
}

// placeByValues follows the old chart, whose DaemonSet and Deployment have keys of their own. It returns those that it took.
func (in *installation) placeByValues(values *yamltree.Node) (taken []string) {
	for _, key := range placementKeys {
		names := []string{key}
		if capital := strings.ToUpper(key[:1]) + key[1:]; in.mode() == metadataMode {
			names = []string{"linux" + capital, "daemonset" + capital}
		}
		if i := slices.IndexFunc(names, func(name string) bool { return in.place(key, values.Get(name)) }); i >= 0 {
			taken = append(taken, names[i])
		}
	}
	return taken
}

// carryPod sees to the placement, and to the files that variables name.
func (t *translation) carryPod() {
	if len(t.placement) > 0 && !t.forChart {
		t.note(toDo, strings.Join(slices.Sorted(maps.Keys(t.placement)), ", "), "give lastcall's pods the same placement; --helm carries it over")
	}
	for _, g := range t.passed {
		if g.name != "AWS_WEB_IDENTITY_TOKEN_FILE" && g.name != "AWS_CA_BUNDLE" {
			continue
		}
		volume, mount := t.mountOf(g.value)
		switch {
		case volume == nil || !t.forChart:
			t.note(toDo, g.name, "it names a file, so mount that in lastcall's pod; the chart has volumes and volumeMounts for it")
		case !slices.Contains(t.process.VolumeMounts, verbatim{mount}):
			if !slices.Contains(t.process.Volumes, verbatim{volume}) {
				t.process.Volumes = append(t.process.Volumes, verbatim{volume})
			}
			t.process.VolumeMounts = append(t.process.VolumeMounts, verbatim{mount})
			t.note(toDo, g.name, "its volume is carried over: any Secret or ConfigMap in that must be in lastcall's namespace, and a role must trust lastcall's service account")
		}
	}
}

// mountOf finds the volume that has a file.
func (in *installation) mountOf(file string) (volume, mount *yamltree.Node) {
	if in.container == nil {
		return nil, nil
	}
	for _, mount := range in.container.Get("volumeMounts").List() {
		for _, volume := range in.pod.Get("volumes").List() {
			if volume.Get("name").Value() == mount.Get("name").Value() && strings.HasPrefix(path.Clean(file)+"/", path.Clean(mount.Get("mountPath").Value())+"/") {
				return volume, mount
			}
		}
	}
	return nil, nil
}
