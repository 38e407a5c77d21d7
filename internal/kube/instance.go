package kube

import (
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Instance is the machine behind a Node, as its provider ID tells.
type Instance struct {
	// Provider is aws, gce or azure, or empty for any other.
	Provider string
	// ID is what that provider's events call the machine: an EC2 instance id,
	// a GCE instance's name, or an Azure VM's name (SET_NUMBER in a scale set).
	// Elsewhere it is the provider ID, or the UID of a Node without one.
	ID           string
	Region, Zone string
	// Project is set on GCE, and Group for an Azure scale set.
	Project, Group string
}

// ec2Hostname is the name of an EC2 instance whose subnet names hosts after their resource.
var ec2Hostname = regexp.MustCompile(`^(i-[0-9a-f]{17})(\.|$)`)

// InstanceOf reads a Node's provider ID. If that names no cloud, a Node that is named after its EC2 instance tells too.
func InstanceOf(node *corev1.Node) Instance {
	in := Instance{
		ID:     node.Spec.ProviderID,
		Region: node.Labels[corev1.LabelTopologyRegion],
		Zone:   node.Labels[corev1.LabelTopologyZone],
	}
	scheme, path, _ := strings.Cut(node.Spec.ProviderID, "://")
	parts := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	switch n := len(parts); {
	case in.ID == "":
		in.ID = string(node.UID)
	case scheme == "aws" && n > 0 && strings.HasPrefix(parts[n-1], "i-"):
		in.Provider, in.ID = scheme, parts[n-1]
		if n > 1 {
			in.Zone = parts[n-2]
		}
	case scheme == "gce" && n == 3:
		in.Provider, in.Project, in.Zone, in.ID = scheme, parts[0], parts[1], parts[2]
	case scheme == "azure" && n > 3 && strings.EqualFold(parts[n-4], "virtualMachineScaleSets"):
		in.Provider, in.Group, in.ID = scheme, parts[n-3], parts[n-3]+"_"+parts[n-1]
	case scheme == "azure" && n > 0:
		in.Provider, in.ID = scheme, parts[n-1]
	}
	if in.Provider == "" {
		if name := ec2Hostname.FindStringSubmatch(node.Name); name != nil {
			in.Provider, in.ID = "aws", name[1]
		}
	}
	return in
}

// Unidentified reports whether a Node may be an EC2 instance without saying which.
func Unidentified(node *corev1.Node) bool {
	id := node.Spec.ProviderID
	elsewhere := strings.Contains(id, "/fargate-") || strings.HasPrefix(id, "eks-hybrid://") || node.Labels["type"] == "virtual-kubelet"
	return !elsewhere && InstanceOf(node).Provider == ""
}

// ReadyCondition is zero for a Node that has none.
func ReadyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// Ready reports whether the Node's kubelet says that it is ready.
func Ready(node *corev1.Node) bool { return ReadyCondition(node).Status == corev1.ConditionTrue }
