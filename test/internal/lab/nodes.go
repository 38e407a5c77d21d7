package lab

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Cloud is a provider, as the scheme of a Node's provider ID spells it.
type Cloud string

// The clouds.
const (
	AWS   Cloud = "aws"
	GCE   Cloud = "gce"
	Azure Cloud = "azure"
	// BareMetal gives a Node no provider ID.
	BareMetal Cloud = "none"
)

const awsZone = Region + "a"

// NodeSpec describes a Node. Its zero value is a Ready AWS node with a unique name.
type NodeSpec struct {
	Name  string
	Cloud Cloud
	// ProviderID defaults to one of the cloud's form, derived from the name.
	ProviderID          string
	Labels, Annotations map[string]string
	Taints              []corev1.Taint
	Cordoned            bool
	NotReady            bool
	// CPU and Memory are quantities, by default 16 and 64Gi.
	CPU, Memory string
	// Realistic adds the labels and the image list that make a real Node about 10 kB.
	Realistic bool
}

// UniqueName returns the prefix with a random suffix.
func UniqueName(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:8]) }

// InstanceID returns the last part of the node's provider ID: an EC2 instance id, or a VM's name.
func InstanceID(node *corev1.Node) string {
	id := node.Spec.ProviderID
	return id[strings.LastIndex(id, "/")+1:]
}

func (c Cloud) placement(name string) (providerID, region, zone string) {
	switch c {
	case GCE:
		return "gce://lab-project/us-central1-a/" + name, "us-central1", "us-central1-a"
	case Azure:
		return "azure:///subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/lab" +
			"/providers/Microsoft.Compute/virtualMachines/" + name, "eastus", "eastus-1"
	default:
		sum := sha256.Sum256([]byte(name))
		return fmt.Sprintf("aws:///%s/i-0%x", awsZone, sum[:8]), Region, awsZone
	}
}

// NewNode builds a Node without creating it.
func NewNode(spec NodeSpec) *corev1.Node {
	name := cmp.Or(spec.Name, UniqueName("node"))
	providerID, region, zone := spec.Cloud.placement(name)
	if spec.Cloud == BareMetal {
		providerID = ""
	}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse(cmp.Or(spec.CPU, "16")),
		corev1.ResourceMemory: resource.MustParse(cmp.Or(spec.Memory, "64Gi")),
		corev1.ResourcePods:   resource.MustParse("110"),
	}
	ready := corev1.ConditionTrue
	if spec.NotReady {
		ready = corev1.ConditionFalse
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: spec.Annotations, Labels: map[string]string{
			corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
			corev1.LabelTopologyRegion: region, corev1.LabelTopologyZone: zone,
		}},
		Spec: corev1.NodeSpec{ProviderID: cmp.Or(spec.ProviderID, providerID), Taints: spec.Taints, Unschedulable: spec.Cordoned},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: capacity,
			Conditions: []corev1.NodeCondition{nodeCondition(corev1.NodeReady, ready)},
			NodeInfo:   corev1.NodeSystemInfo{BootID: UniqueName("boot"), OperatingSystem: "linux", Architecture: "amd64"},
		},
	}
	if spec.Realistic {
		addBulk(node)
	}
	maps.Copy(node.Labels, spec.Labels)
	return node
}

func nodeCondition(kind corev1.NodeConditionType, status corev1.ConditionStatus) corev1.NodeCondition {
	now := metav1.Now()
	return corev1.NodeCondition{Type: kind, Status: status, Reason: "Lab", LastHeartbeatTime: now, LastTransitionTime: now}
}

func addBulk(node *corev1.Node) {
	for i := range 25 {
		node.Labels[fmt.Sprintf("provisioner.example.com/instance-property-%02d", i)] = fmt.Sprintf("general-purpose-%d", i)
	}
	for _, kind := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		node.Status.Conditions = append(node.Status.Conditions, nodeCondition(kind, corev1.ConditionFalse))
	}
	for i := range 40 {
		image := fmt.Sprintf("registry.example.com/platform/service-%02d", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names:     []string{fmt.Sprintf("%s@sha256:%x", image, sha256.Sum256([]byte(image))), image + ":v1.24.3"},
			SizeBytes: 120 << 20,
		})
	}
}
