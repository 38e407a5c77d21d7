package sim

import (
	"slices"
	"testing"

	"github.com/lastcall-dev/lastcall/internal/drain/services"
)

func TestFirstByNameLeavesEveryNodeAnEndpointElsewhere(t *testing.T) {
	for name, c := range map[string]struct{ all, want []services.Endpoint }{
		"spread": {
			all:  []services.Endpoint{{Name: "c", Node: "3"}, {Name: "a", Node: "1"}, {Name: "b", Node: "2"}},
			want: []services.Endpoint{{Name: "a", Node: "1"}, {Name: "b", Node: "2"}},
		},
		"the first two share a node": {
			all:  []services.Endpoint{{Name: "d", Node: "3"}, {Name: "c", Node: "2"}, {Name: "a", Node: "1"}, {Name: "b", Node: "1"}},
			want: []services.Endpoint{{Name: "a", Node: "1"}, {Name: "b", Node: "1"}, {Name: "c", Node: "2"}},
		},
		"one may be on any node": {
			all:  []services.Endpoint{{Name: "a"}, {Name: "b", Node: "1"}, {Name: "c", Node: "2"}},
			want: []services.Endpoint{{Name: "a"}, {Name: "b", Node: "1"}, {Name: "c", Node: "2"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := firstByName(c.all); !slices.Equal(got, c.want) {
				t.Errorf("kept %v, want %v", got, c.want)
			}
		})
	}
}
