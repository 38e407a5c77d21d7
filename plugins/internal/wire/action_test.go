package wire

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

// Plugins in other languages write their descriptions by hand.
func TestHandWrittenDescriptionIsChecked(t *testing.T) {
	const object = `name: "a" config {kind: KIND_OBJECT `
	for text, want := range map[string]string{
		`name: "a"`: "",
		`name: "a" traits: 99 config {kind: KIND_OBJECT fields {name: "newer" kind: 99}}`: "",
		object + `fields {name: "x" kind: KIND_LIST}}`:                                    "",
		`name: "a/b"`:                           "must be letters",
		`name: "a" outputs {kind: KIND_STRING}`: "outputs must be of KIND_OBJECT",
		object + `fields {name: "x"}}`:          "config.x has no kind",
		object + `fields {kind: KIND_ANY}}`:     "needs a name",
		object + `fields {name: "x" kind: KIND_ANY} fields {name: "x" kind: KIND_ANY}}`: "a name of its own",
		object + `fields {name: "x" kind: KIND_DURATION default: "5"}}`:                 "the default of config.x is wrong",
	} {
		var action pb.Action
		if err := prototext.Unmarshal([]byte(text), &action); err != nil {
			t.Fatal(err)
		}
		if _, err := DecodeAction(&action); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestLongLineIsCutBetweenWords(t *testing.T) {
	got := Line(strings.Repeat("a ", maxLine/2-2) + "secret-token")
	if strings.Contains(got, "sec") || !strings.HasSuffix(got, "a [cut: too long]") {
		t.Errorf("it ends in %q", got[len(got)-30:])
	}
}
