package aws

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

type xmlInstance struct {
	ID    string `xml:"InstanceId"`
	Group string `xml:"AutoScalingGroupName"`
	State string `xml:"LifecycleState"`
}

type xmlTag struct {
	Resource   string `xml:"ResourceId,omitempty"`
	Key, Value string
}

type xmlHook struct {
	LifecycleHookName, AutoScalingGroupName, LifecycleTransition, DefaultResult string
	HeartbeatTimeout, GlobalTimeout                                             int
}

func (c *Cloud) serveAutoScaling(name string, f form) (any, *refusal) {
	switch name {
	case "DescribeAutoScalingInstances":
		return c.describeInstances(f)
	case "DescribeAutoScalingGroups":
		return c.describeGroups(f), nil
	case "DescribeTags":
		return c.describeGroupTags(f), nil
	case "DescribeLifecycleHooks":
		return c.describeHooks(f.Get("AutoScalingGroupName"))
	case "TerminateInstanceInAutoScalingGroup":
		in := c.instances[f.Get("InstanceId")]
		if in == nil || in.state == "Terminated" {
			return nil, refuse("ValidationError", "Instance Id not found - No managed instance found for instance ID: %s", f.Get("InstanceId"))
		}
		if !strings.HasPrefix(in.state, "Terminating") {
			c.terminate(in)
		}
		return struct {
			ID string `xml:"Activity>ActivityId"`
		}{c.uuid()}, nil
	case "RecordLifecycleActionHeartbeat":
		_, a, refused := c.activeAction(f)
		if refused == nil {
			a.heartbeat()
		}
		return struct{}{}, refused
	case "CompleteLifecycleAction":
		result := f.Get("LifecycleActionResult")
		if result != "CONTINUE" && result != "ABANDON" {
			return nil, refuse("ValidationError", "LifecycleActionResult must be CONTINUE or ABANDON")
		}
		in, a, refused := c.activeAction(f)
		if refused == nil {
			c.end(in, a, result)
		}
		return struct{}{}, refused
	}
	return nil, refuse("InvalidAction", "unknown action %s", name)
}

func (c *Cloud) activeAction(f form) (*instance, *action, *refusal) {
	token, id := f.Get("LifecycleActionToken"), f.Get("InstanceId")
	if token == "" && id == "" || token != "" && len(token) != 36 {
		return nil, nil, refuse("ValidationError", "A token of 36 characters or an instance ID is required")
	}
	for _, in := range c.instances {
		if id != "" && in.id != id || in.group.Name != f.Get("AutoScalingGroupName") {
			continue
		}
		for _, a := range in.actions {
			if a.Result == "" && time.Since(a.Started) >= in.group.ActiveAfter && a.Hook == f.Get("LifecycleHookName") && (token == "" || token == a.Token) {
				return in, a, nil
			}
		}
	}
	if token != "" {
		return nil, nil, refuse("ValidationError", "No active Lifecycle Action found with token %s", token)
	}
	return nil, nil, refuse("ValidationError", "No active Lifecycle Action found with instance ID %s", id)
}

func (c *Cloud) describeInstances(f form) (any, *refusal) {
	ids := f.list("InstanceIds", "")
	if len(ids) > 50 {
		return nil, refuse("ValidationError", "The number of instance ids that may be passed in is limited to 50")
	}
	if len(ids) == 0 {
		ids = slices.Sorted(maps.Keys(c.instances))
	}
	var out struct {
		Instances []xmlInstance `xml:"AutoScalingInstances>member"`
		NextToken string        `xml:",omitempty"`
	}
	for _, id := range ids {
		if in := c.instances[id]; in != nil && in.state != "Terminated" {
			out.Instances = append(out.Instances, xmlInstance{id, in.group.Name, in.state})
		}
	}
	out.Instances, out.NextToken = page(out.Instances, f.Get("NextToken"), f.Get("MaxRecords"), 50)
	return out, nil
}

func (c *Cloud) describeGroups(f form) any {
	type xmlGroup struct{ AutoScalingGroupName, HealthCheckType string }
	var out struct {
		Groups []xmlGroup `xml:"AutoScalingGroups>member"`
	}
	for _, name := range f.list("AutoScalingGroupNames", "") {
		if g := c.groups[name]; g != nil {
			out.Groups = append(out.Groups, xmlGroup{name, cmp.Or(g.HealthCheck, "EC2")})
		}
	}
	return out
}

func (c *Cloud) describeGroupTags(f form) any {
	names := slices.Sorted(maps.Keys(c.groups))
	if i := slices.Index(f.list("Filters", ".Name"), "auto-scaling-group"); i >= 0 {
		names = f.list(member("Filters", i+1)+".Values", "")
	}
	var out struct {
		Tags      []xmlTag `xml:"Tags>member"`
		NextToken string   `xml:",omitempty"`
	}
	for _, name := range names {
		if g := c.groups[name]; g != nil {
			out.Tags = append(out.Tags, xmlTags(name, g.Tags)...)
		}
	}
	out.Tags, out.NextToken = page(out.Tags, f.Get("NextToken"), f.Get("MaxRecords"), 50)
	return out
}

func xmlTags(resource string, tags map[string]string) (list []xmlTag) {
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		list = append(list, xmlTag{resource, key, tags[key]})
	}
	return list
}

func (c *Cloud) describeHooks(group string) (any, *refusal) {
	g := c.groups[group]
	if g == nil {
		return nil, refuse("ValidationError", "Group %s not found", group)
	}
	var out struct {
		Hooks []xmlHook `xml:"LifecycleHooks>member"`
	}
	for _, h := range g.Hooks {
		out.Hooks = append(out.Hooks, xmlHook{h.Name, group, h.Transition, h.DefaultResult, int(h.Timeout.Seconds()), int(h.globalTimeout().Seconds())})
	}
	return out, nil
}
