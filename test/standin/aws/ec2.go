package aws

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// CapacityBlock is the one capacity reservation.
const CapacityBlock = "cr-0123456789abcdef0"

// ec2PageSize is small, so that callers have to page.
const ec2PageSize = 2

type ec2 struct {
	// checks has each instance's results by filter, such as "system-status".
	checks  map[string]map[string]statusCheck
	inBlock []string
}

type statusCheck struct {
	status string
	since  time.Time
}

// SetStatusCheck sets "system-status" or "instance-status" to "ok", "impaired" or "insufficient-data", as of a time.
func (c *Cloud) SetStatusCheck(instance, check, status string, since time.Time) {
	c.locked(func() {
		if c.ec2.checks == nil {
			c.ec2.checks = map[string]map[string]statusCheck{}
		}
		if c.ec2.checks[instance] == nil {
			c.ec2.checks[instance] = map[string]statusCheck{"system-status": {status: "ok"}, "instance-status": {status: "ok"}}
		}
		c.ec2.checks[instance][check] = statusCheck{status, since}
	})
}

// AddToCapacityBlock has instances run in [CapacityBlock].
func (c *Cloud) AddToCapacityBlock(instances ...string) {
	c.locked(func() { c.ec2.inBlock = append(c.ec2.inBlock, instances...) })
}

func (e *ec2) serve(action string, f form) (any, *refusal) {
	var values, items []string
	for i := 1; f.Has(fmt.Sprint("Filter.1.Value.", i)); i++ {
		values = append(values, f.Get(fmt.Sprint("Filter.1.Value.", i)))
	}
	filter, set := f.Get("Filter.1.Name"), "instanceStatusSet"
	switch check, _ := strings.CutSuffix(filter, ".status"); {
	case action == "DescribeInstanceStatus" && (check == "system-status" || check == "instance-status"):
		for _, id := range slices.Sorted(maps.Keys(e.checks)) {
			if checks := e.checks[id]; slices.Contains(values, checks[check].status) {
				items = append(items, fmt.Sprintf("<item><instanceId>%s</instanceId><systemStatus>%s</systemStatus><instanceStatus>%s</instanceStatus></item>",
					id, checks["system-status"], checks["instance-status"]))
			}
		}
	case action == "DescribeInstances" && filter == "capacity-reservation-id":
		set = "reservationSet"
		for _, id := range e.inBlock {
			if slices.Contains(values, CapacityBlock) {
				items = append(items, "<item><instancesSet><item><instanceId>"+id+"</instanceId><instanceState><code>16</code><name>running</name></instanceState></item></instancesSet></item>")
			}
		}
	default:
		return nil, refuse("InvalidParameterValue", "The filter '%s' is invalid", filter)
	}
	items, next := page(items, f.Get("NextToken"), f.Get("MaxResults"), ec2PageSize)
	return fmt.Sprintf("<%s>%s</%[1]s><nextToken>%[3]s</nextToken>", set, strings.Join(items, ""), next), nil
}

func (s statusCheck) String() string {
	detail := map[string]string{
		"ok": "<status>passed</status>", "insufficient-data": "<status>insufficient-data</status>",
		"impaired": "<status>failed</status><impairedSince>" + s.since.UTC().Format("2006-01-02T15:04:05.000Z") + "</impairedSince>",
	}[s.status]
	return "<status>" + s.status + "</status><details><item><name>reachability</name>" + detail + "</item></details>"
}

func writeEC2(w http.ResponseWriter, action string, result any, refused *refusal) {
	w.Header().Set("Content-Type", "text/xml")
	if refused != nil {
		w.WriteHeader(refused.status())
		_, _ = fmt.Fprintf(w, "<Response><Errors><Error><Code>%s</Code><Message>%s</Message></Error></Errors></Response>", refused.Code, refused.Message)
		return
	}
	_, _ = fmt.Fprintf(w, `<%sResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">%s</%[1]sResponse>`, action, result)
}
