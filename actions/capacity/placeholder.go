package capacity

import (
	"strconv"
	"time"

	podresource "k8s.io/component-helpers/resource"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

const (
	// nodeLabel has the UID of the Node that is leaving, and eventLabel and drillLabel tell its runs apart.
	nodeLabel  = "lastcall.dev/placeholder"
	eventLabel = "lastcall.dev/event"
	drillLabel = "lastcall.dev/drill"
	// podLabel has the UID of the pod that a placeholder stands for, and podAnnotation its name.
	podLabel      = "lastcall.dev/placeholder-for"
	podAnnotation = podLabel
	// nodeAnnotation has the Node's name, by which the chart confines an agent to its own placeholders.
	nodeAnnotation = "lastcall.dev/placeholder-node"
)

// marks are the labels of one run's placeholders.
func marks(call *engine.Call) labels.Set {
	return labels.Set{nodeLabel: call.Node.UID, eventLabel: string(call.Event.Type), drillLabel: strconv.FormatBool(call.Event.Drill)}
}

// placeholder builds a pod that the scheduler treats like the given one. It has
// none of that pod's labels, so no Service or budget takes it for the real thing.
func (s *search) placeholder(pod *corev1.Pod, hasDisk bool) *corev1.Pod {
	const nobody = 65535
	node, requests := s.call.Node, podresource.PodRequests(pod, podresource.PodResourcesOptions{})
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			GenerateName: "lastcall-placeholder-", Namespace: s.config.namespace(s.deps),
			Labels: labels.Merge(marks(s.call), labels.Set{podLabel: string(pod.UID), "sidecar.istio.io/inject": "false"}),
			Annotations: map[string]string{
				podAnnotation: placement.Name(pod), nodeAnnotation: node.Name, "linkerd.io/inject": "disabled",
			},
			OwnerReferences: s.owners,
		},
		Spec: corev1.PodSpec{
			SchedulerName: pod.Spec.SchedulerName, Tolerations: pod.Spec.Tolerations,
			// This is also its age limit: see abandoned.
			ActiveDeadlineSeconds:         new(int64((s.config.MaxWait + time.Minute) / time.Second)),
			TerminationGracePeriodSeconds: new(int64(0)),
			AutomountServiceAccountToken:  new(false), EnableServiceLinks: new(false),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(nobody)),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name: "placeholder", Image: s.config.Image,
				// GPUs and huge pages must have a limit, and a namespace's default limit could be too low.
				Resources: corev1.ResourceRequirements{Requests: requests, Limits: requests},
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
					Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
	copyRules(p, pod, node, hasDisk)
	return p
}
