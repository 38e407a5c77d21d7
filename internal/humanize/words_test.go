package humanize

import (
	"testing"
	"time"
)

func TestPlainLeavesNothingThatSteersATerminal(t *testing.T) {
	for text, want := range map[string]string{
		"\x1b[2Jgone":            "[2Jgone",
		"\x1b]0;title\a":         "]0;title",
		"one\r\ntwo\tthree":      "one  two three",
		"\u009b31m \u202eright":  "31m right",
		"bad \xff byte":          "bad ? byte",
		"naïve 日本語 \"quotes\" 🙂": "naïve 日本語 \"quotes\" 🙂",
	} {
		if got := Plain(text); got != want {
			t.Errorf("Plain(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestDurationHasAtMostTwoUnits(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "0s", 45 * time.Second: "45s", 90 * time.Second: "1m30s", 2*time.Minute - time.Millisecond: "2m",
		8*time.Hour + 20*time.Minute + 5*time.Second: "8h20m", 47 * time.Hour: "47h", 14*24*time.Hour - time.Hour: "13d23h",
	} {
		if got := Duration(d); got != want {
			t.Errorf("Duration(%s) = %q, want %q", d, got, want)
		}
	}
}
