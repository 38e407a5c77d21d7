package noderemoval

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// probeAnnotation marks a dry-run eviction for the webhook that it names, which refuses it with probeArrived.
	probeAnnotation = "lastcall.dev/probe"
	probeArrived    = "the probe has reached lastcall"
)

func (s *source) isProbe(r *evictionRequest) bool {
	return r.DryRun && r.Object.Annotations[probeAnnotation] == s.Webhook
}

// probe proves that the API server reaches the webhook, which fails open and so could be out of reach unnoticed.
// Admission comes before the pod is looked up, so no such pod has to exist.
func (s *source) probe(ctx context.Context) error {
	namespace := s.deps.PodNamespace
	// AKS keeps webhooks out of kube-system.
	if namespace == "" || namespace == metav1.NamespaceSystem {
		namespace = metav1.NamespaceDefault
	}
	err := s.deps.Kube.EvictDryRun(ctx, metav1.ObjectMeta{Namespace: namespace, Name: s.Webhook, Annotations: map[string]string{probeAnnotation: s.Webhook}})
	switch {
	case err == nil || apierrors.IsNotFound(err):
		_, port, _ := net.SplitHostPort(s.Listen) // it has been validated
		unreached := fmt.Errorf("a dry-run eviction in namespace %s did not reach the webhook on TCP port %s, so other tools' drains are not assisted", namespace, port)
		return errors.Join(unreached, s.registration.evictions.checkService(ctx))
	case strings.Contains(err.Error(), probeArrived):
		return nil
	}
	return fmt.Errorf("trying the webhook with a dry-run eviction: %w", err)
}
