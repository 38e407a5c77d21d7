package sqs

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

// largestMessage is well above anything that AWS sends, even when wrapped by SNS.
const largestMessage = 512 << 10

// notice is what a message says about one instance.
type notice struct {
	engine.Event
	verb verb
	// reservation is set, in place of the instance, for all of those in a Capacity Block.
	reservation string
}

type verb int

const (
	announced verb = iota
	withdrawn
	// running says only that the machine is back.
	running
)

// envelope has the fields that tell the forms of message apart.
type envelope struct {
	// SNS.
	Type, Message string
	// EventBridge. Straight from Auto Scaling the key is Time, which matches too.
	Source     string          `json:"source"`
	DetailType string          `json:"detail-type"`
	Time       string          `json:"time"`
	Region     string          `json:"region"`
	Detail     json.RawMessage `json:"detail"`
	// Auto Scaling.
	Event, LifecycleTransition string
}

// parse reads a message. One that is understood but calls for nothing has no
// notices. Sent stands in for a missing time.
func parse(body string, sent time.Time) ([]notice, error) {
	if len(body) > largestMessage {
		return nil, errors.New("too large")
	}
	var e envelope
	if err := decode([]byte(body), &e); err != nil {
		return nil, err
	}
	if e.Type == "Notification" {
		body, e = e.Message, envelope{}
		if err := decode([]byte(body), &e); err != nil {
			return nil, fmt.Errorf("inside its SNS wrapper: %w", err)
		}
	}
	base := engine.Event{Source: name, Provider: awsx.Provider, Region: humanize.Clip(e.Region, 32), NoticeTime: sent}
	if issued, ok := parseTime(e.Time); ok {
		base.NoticeTime = issued
	}
	switch {
	case e.LifecycleTransition != "":
		return parseHook(base, []byte(body))
	case e.Source == "aws.autoscaling" && strings.HasSuffix(e.DetailType, " Lifecycle Action"):
		return parseHook(base, e.Detail)
	case e.Source == "aws.ec2":
		return parseEC2(base, e.DetailType, e.Detail)
	case e.Source == "aws.health":
		return parseHealth(base, e.Detail)
	case e.Source == "aws.autoscaling", strings.HasPrefix(e.Event, "autoscaling:"):
		// A new hook's test message, or a report of what has already happened.
		return nil, nil
	}
	return nil, errors.New("not a notice from EC2, Auto Scaling or AWS Health")
}

// decode's errors quote nothing from the message, which may hold anything.
func decode[T any](text []byte, into *T) error {
	err := json.Unmarshal(text, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return errors.New("not a JSON object")
		}
		return fmt.Errorf("field %s has the wrong type", wrong.Field)
	}
	if err != nil {
		return errors.New("not JSON")
	}
	return nil
}

// parseTime also reads AWS Health's dates, whose days may have one digit.
func parseTime(text string) (time.Time, bool) {
	for _, layout := range []string{time.RFC3339, "Mon, 2 Jan 2006 15:04:05 MST"} {
		// An absurd year could not be stored.
		if t, err := time.Parse(layout, text); err == nil && t.Year() > 1970 && t.Year() < 3000 {
			return t.UTC(), true
		}
	}
	return time.Time{}, false
}

var instanceID = regexp.MustCompile(`^i-[0-9A-Za-z-]{1,40}$`)

var errNoInstance = errors.New("names no instance")

// attributes pairs up keys and values, leaving out the empty. They are stored on the Node, so they are kept short.
func attributes(pairs ...string) map[string]string {
	out := map[string]string{}
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			out[pairs[i]] = humanize.Clip(pairs[i+1], 255)
		}
	}
	return out
}
