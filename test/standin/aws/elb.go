package aws

import (
	"slices"
	"strconv"
	"strings"
)

type xmlTargetGroup struct {
	ARN                         string   `xml:"TargetGroupArn"`
	LoadBalancers               []string `xml:"LoadBalancerArns>member"`
	TargetGroupName, TargetType string
	Port                        int
}

type xmlTargetHealth struct {
	ID     string `xml:"Target>Id"`
	Port   int    `xml:"Target>Port"`
	Zone   string `xml:"Target>AvailabilityZone,omitempty"`
	State  string `xml:"TargetHealth>State"`
	Reason string `xml:"TargetHealth>Reason,omitempty"`
}

type xmlClassic struct {
	LoadBalancerName string
	Instances        []xmlClassicInstance `xml:"Instances>member"`
}

type xmlClassicInstance struct {
	ID                 string `xml:"InstanceId"`
	State, Description string `xml:",omitempty"`
}

type xmlTagged struct {
	ARN  string   `xml:"ResourceArn,omitempty"`
	Name string   `xml:"LoadBalancerName,omitempty"`
	Tags []xmlTag `xml:"Tags>member"`
}

func (c *Cloud) serveTargetGroups(action string, f form) (any, *refusal) {
	switch action {
	case "DescribeTargetGroups":
		var out struct {
			Groups     []xmlTargetGroup `xml:"TargetGroups>member"`
			NextMarker string           `xml:",omitempty"`
		}
		for _, b := range c.balancersOf(false) {
			kind := map[bool]string{false: "instance", true: "ip"}[b.IP]
			out.Groups = append(out.Groups, xmlTargetGroup{b.ARN, []string{b.LoadBalancerARN}, b.Name, kind, b.Port})
		}
		out.Groups, out.NextMarker = page(out.Groups, f.Get("Marker"), f.Get("PageSize"), 400)
		return out, nil
	case "DescribeTags":
		return c.describeBalancerTags(false, f.list("ResourceArns", ""))
	}
	b, refused := c.findBalancer(false, f.Get("TargetGroupArn"))
	if refused != nil {
		return nil, refused
	}
	var targets []Target
	for i, id := range f.list("Targets", ".Id") {
		port, err := strconv.Atoi(f.Get(member("Targets", i+1) + ".Port"))
		if err != nil {
			port = b.Port
		}
		if c.terminated(id) || b.IP == strings.HasPrefix(id, "i-") {
			return nil, refuse("InvalidTarget", "The following targets are not valid: '%s'", id)
		}
		if action == "RegisterTargets" && f.Get(member("Targets", i+1)+".AvailabilityZone") != b.Zone {
			return nil, refuse("ValidationError", "The Availability Zone is required for IP address '%s' because it is not in the VPC", id)
		}
		targets = append(targets, Target{ID: id, Port: port})
	}
	switch action {
	case "DescribeTargetHealth":
		return b.describeTargets(targets), nil
	case "RegisterTargets":
		return each(targets, b.register)
	case "DeregisterTargets":
		return each(targets, b.deregister)
	}
	return nil, refuse("InvalidAction", "unknown action %s", action)
}

func each(targets []Target, apply func(id string, port int)) (any, *refusal) {
	for _, t := range targets {
		apply(t.ID, t.Port)
	}
	return struct{}{}, nil
}

// asked returns all registrations, or those named. One that is not registered has no state.
func (b *Balancer) asked(named []Target) []Target {
	var all []Target
	for _, t := range b.current() {
		all = append(all, t.Target)
		if i := slices.Index(named, Target{ID: t.ID, Port: t.Port}); i >= 0 {
			named[i] = t.Target
		}
	}
	if len(named) > 0 {
		return named
	}
	return all
}

func (b *Balancer) describeTargets(named []Target) any {
	reasons := map[string]string{"unused": "Target.NotRegistered", "draining": "Target.DeregistrationInProgress", "unhealthy": "Target.FailedHealthChecks"}
	var out struct {
		Targets []xmlTargetHealth `xml:"TargetHealthDescriptions>member"`
	}
	for _, t := range b.asked(named) {
		if t.State == "" {
			t.State = "unused"
		}
		state := t.State
		if b.KeepsUnhealthy && (state == "unhealthy" || state == "draining") {
			state = "unhealthy.draining"
		}
		out.Targets = append(out.Targets, xmlTargetHealth{t.ID, t.Port, b.Zone, state, reasons[t.State]})
	}
	return out
}

func (c *Cloud) serveClassic(action string, f form) (any, *refusal) {
	switch action {
	case "DescribeLoadBalancers":
		return c.describeClassics(f), nil
	case "DescribeTags":
		return c.describeBalancerTags(true, f.list("LoadBalancerNames", ""))
	}
	b, refused := c.findBalancer(true, f.Get("LoadBalancerName"))
	if refused != nil {
		return nil, refused
	}
	var targets []Target
	for _, id := range f.list("Instances", ".InstanceId") {
		if c.terminated(id) {
			return nil, refuse("InvalidInstance", "The instance %s does not exist", id)
		}
		targets = append(targets, Target{ID: id})
	}
	switch action {
	case "DescribeInstanceHealth":
		return b.describeInstanceHealth(targets), nil
	case "RegisterInstancesWithLoadBalancer":
		return each(targets, b.register)
	case "DeregisterInstancesFromLoadBalancer":
		return each(targets, b.deregister)
	}
	return nil, refuse("InvalidAction", "unknown action %s", action)
}

func (c *Cloud) describeClassics(f form) any {
	var out struct {
		Balancers  []xmlClassic `xml:"LoadBalancerDescriptions>member"`
		NextMarker string       `xml:",omitempty"`
	}
	for _, b := range c.balancersOf(true) {
		described := xmlClassic{LoadBalancerName: b.Name}
		for _, t := range b.current() {
			if t.State != "draining" {
				described.Instances = append(described.Instances, xmlClassicInstance{ID: t.ID})
			}
		}
		out.Balancers = append(out.Balancers, described)
	}
	out.Balancers, out.NextMarker = page(out.Balancers, f.Get("Marker"), f.Get("PageSize"), 400)
	return out
}

func (b *Balancer) describeInstanceHealth(named []Target) any {
	states := map[string][2]string{
		"healthy":   {"InService", "N/A"},
		"draining":  {"InService", "Instance deregistration currently in progress."},
		"unhealthy": {"OutOfService", "Instance has failed at least the UnhealthyThreshold number of health checks consecutively."},
		"":          {"OutOfService", "Instance is not currently registered with the LoadBalancer."},
	}
	var out struct {
		States []xmlClassicInstance `xml:"InstanceStates>member"`
	}
	for _, t := range b.asked(named) {
		out.States = append(out.States, xmlClassicInstance{t.ID, states[t.State][0], states[t.State][1]})
	}
	return out
}

func (c *Cloud) findBalancer(classic bool, id string) (*Balancer, *refusal) {
	for _, b := range c.balancers {
		if b.Classic == classic && (classic && b.Name == id || !classic && b.ARN == id) {
			return b, nil
		}
	}
	if classic {
		return nil, refuse("LoadBalancerNotFound", "There is no ACTIVE Load Balancer named '%s'", id)
	}
	return nil, refuse("TargetGroupNotFound", "Target groups '%s' not found", id)
}

func (c *Cloud) describeBalancerTags(classic bool, ids []string) (any, *refusal) {
	if len(ids) == 0 || len(ids) > 20 {
		return nil, refuse("ValidationError", "Name 1 to 20 resources")
	}
	var out struct {
		Tagged []xmlTagged `xml:"TagDescriptions>member"`
	}
	for _, id := range ids {
		b, refused := c.findBalancer(classic, id)
		if refused != nil {
			return nil, refused
		}
		tagged := xmlTagged{ARN: b.ARN, Tags: xmlTags("", b.Tags)}
		if classic {
			tagged.Name = b.Name
		}
		out.Tagged = append(out.Tagged, tagged)
	}
	return out, nil
}
