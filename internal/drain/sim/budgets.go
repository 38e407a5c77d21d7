package sim

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/lastcall-dev/lastcall/internal/drain/budgets"
)

// budgetIndex files each of a namespace's budgets under a label that its pods must have, or under the zero label if its selector has none.
type budgetIndex map[label][]*budgets.Budget

type label struct{ key, value string }

// add chooses, of a budget's labels, the one that the fewest budgets share so far.
func (x budgetIndex) add(b *budgets.Budget) {
	var chosen label
	requirements, _ := b.Selector.Requirements()
	for _, r := range requirements {
		if r.Operator() != selection.Equals {
			continue
		}
		other := label{r.Key(), r.ValuesUnsorted()[0]}
		if chosen.key == "" || len(x[other]) < len(x[chosen]) {
			chosen = other
		}
	}
	x[chosen] = append(x[chosen], b)
}

func (x budgetIndex) covering(pod *corev1.Pod) []*budgets.Budget {
	found := budgets.Covering(x[label{}], pod)
	for key, value := range pod.Labels {
		found = append(found, budgets.Covering(x[label{key, value}], pod)...)
	}
	return found
}
