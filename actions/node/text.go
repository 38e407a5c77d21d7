package node

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lastcall-dev/lastcall/engine"
)

// values says what becomes of text that cannot be a label's or a taint's value.
type values struct {
	Sanitize bool `json:"sanitize" doc:"Makes any text a valid value: other characters become dashes, and it is cut to 63. Set it for values taken from the event, such as times and descriptions. Without it an invalid value fails the step."`
}

var notInValue = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

func (v values) clean(text string) string {
	if !v.Sanitize {
		return text
	}
	const notAtEnds = "-_."
	text = strings.TrimLeft(notInValue.ReplaceAllString(text, "-"), notAtEnds)
	return strings.TrimRight(text[:min(len(text), validation.LabelValueMaxLength)], notAtEnds)
}

func (v values) checkValue(path, text string) error {
	if len(validation.IsValidLabelValue(v.clean(text))) == 0 {
		return nil
	}
	return engine.Invalid(path, "%.80q is not a valid value: use at most 63 letters, digits, dashes, dots and underscores, "+
		"with a letter or digit at each end, or set sanitize: true", text)
}

func checkKey(path, key string) error {
	if len(validation.IsQualifiedName(key)) == 0 {
		return nil
	}
	return engine.Invalid(path, "%.80q is not a valid key: use a name of at most 63 letters, digits, dashes, dots and underscores, "+
		"with a letter or digit at each end, and optionally a domain before it, as in example.com/name", key)
}
