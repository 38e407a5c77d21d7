package awsx

import "github.com/lastcall-dev/lastcall/engine"

// Fit refuses an AWS-only action in a configuration none of whose sources can be on AWS.
func Fit(action string, at engine.Placement) error {
	for source := range at.Sources {
		if source != "gce" && source != "azure" {
			return nil
		}
	}
	if len(at.Sources) == 0 {
		return nil
	}
	return engine.Invalid("", "%s works only on AWS, and no source here is on AWS", action)
}
