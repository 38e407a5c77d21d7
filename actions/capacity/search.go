package capacity

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/await"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

// mostPlaceholders bounds those made for one pod, in case something keeps removing or rejecting them.
const mostPlaceholders = 25

// search is one call of the action.
type search struct {
	deps   *deps.Deps
	call   *engine.Call
	config config

	owners       []metav1.OwnerReference
	needs        []*need
	wait         *await.Wait
	placeholders *await.Set[corev1.Pod]
	out          outputs
}

// need is the room that one pod will want.
type need struct {
	pod         string
	placeholder *corev1.Pod
	made        int
}

func (s *search) run(ctx context.Context) (outputs, error) {
	var err error
	// After a crash or a failure in the middle of removing placeholders, do not make them again.
	if !s.call.Recall(&s.out) {
		if err = s.find(ctx); err == nil {
			err = s.call.Remember(ctx, s.out)
		}
	}
	// The placeholders go even when time is up: that is when the drain needs their room.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
	defer cancel()
	return s.out, errors.Join(err, remove(ctx, s.pods(), marks(s.call).String(), everyPod))
}

func (s *search) pods() kube.Resource[corev1.Pod] {
	return s.deps.Kube.Pods(s.config.namespace(s.deps))
}

func (s *search) find(ctx context.Context) error {
	s.wait = await.Start(ctx, s.deps, s.call, s.config.Bound)
	defer s.wait.Close()
	surveyed, err := s.wait.Until(func(ctx context.Context) (string, error) { return "", s.survey(ctx) })
	if !surveyed {
		return err
	}
	s.out = outputs{Pods: len(s.needs), Missing: len(s.needs)}
	s.placeholders = await.Follow(s.wait, s.pods(), metav1.ListOptions{LabelSelector: marks(s.call).String()}, nil)
	s.out.Found, err = s.wait.Until(s.check)
	return err
}

// survey finds the pods that will come back elsewhere after an eviction.
func (s *search) survey(ctx context.Context) error {
	pods, err := s.config.Pods(ctx, s.deps, s.call.Node.Name)
	if err != nil {
		return err
	}
	if err := s.findOwner(ctx); err != nil {
		return err
	}
	s.needs = nil
	for _, pod := range pods {
		owner := metav1.GetControllerOf(pod)
		if owner == nil || owner.Kind == "DaemonSet" || owner.Kind == "Node" || placement.Pinned(&pod.Spec, s.call.Node) {
			continue
		}
		disk, err := placement.Disk(ctx, s.deps.Kube, pod)
		if err != nil {
			return err
		}
		s.needs = append(s.needs, &need{pod: placement.Name(pod), placeholder: s.placeholder(pod, disk != "")})
	}
	return nil
}

// findOwner ties an agent's placeholders to its pod, so that they are collected when the machine goes.
// The Node cannot own them, since Karpenter takes such a pod for a static one and adds no room for it.
func (s *search) findOwner(ctx context.Context) error {
	d := s.deps
	if d.Role != engine.Agent || d.PodName == "" || s.config.namespace(d) != d.PodNamespace {
		return nil
	}
	own, err := s.pods().List(ctx, kube.Named(d.PodName))
	if err != nil {
		return fmt.Errorf("reading the agent's own pod: %w", err)
	}
	for _, pod := range own {
		s.owners = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}}
	}
	return nil
}

func (s *search) check(ctx context.Context) (string, error) {
	byPod := map[string][]*corev1.Pod{}
	for _, placeholder := range s.placeholders.Items() {
		byPod[placeholder.Labels[podLabel]] = append(byPod[placeholder.Labels[podLabel]], placeholder)
	}
	var missing []string
	for _, n := range s.needs {
		placed, coming, err := s.judge(ctx, byPod[n.placeholder.Labels[podLabel]])
		if err == nil && !placed && !coming && n.made < mostPlaceholders {
			err = s.create(ctx, n)
		}
		if err != nil {
			return "", err
		}
		if !placed {
			missing = append(missing, n.pod)
		}
	}
	s.out.Missing = len(missing)
	return await.Naming("room for", missing), nil
}

// judge says whether one of a pod's placeholders has found lasting room, or may yet.
// One that landed on a leaving node stays there, and so keeps the next away.
func (s *search) judge(ctx context.Context, placeholders []*corev1.Pod) (placed, coming bool, err error) {
	for _, placeholder := range placeholders {
		switch name := placeholder.Spec.NodeName; {
		case !placement.Active(placeholder) || name == s.call.Node.Name:
		case name == "":
			coming = true
		default:
			node, err := placement.Node(ctx, s.deps, name)
			if err != nil {
				return false, false, err
			}
			if !placement.Leaving(s.deps, node) {
				placed, coming = placed || kube.Ready(node), true
			}
		}
	}
	return placed, coming, nil
}

func (s *search) create(ctx context.Context, n *need) error {
	n.placeholder.Spec.PriorityClassName = s.config.PriorityClass
	created, err := s.pods().Create(ctx, n.placeholder)
	switch {
	case s.config.PriorityClass != "" && apierrors.IsForbidden(err) && strings.Contains(err.Error(), "no PriorityClass"):
		s.wait.Warn("NoPriorityClass", "placeholders have the default priority: create the PriorityClass "+s.config.PriorityClass)
		s.config.PriorityClass = ""
		return s.create(ctx, n)
	case err != nil:
		err = fmt.Errorf("making a placeholder for %s in the namespace %s: %w", n.pod, s.config.namespace(s.deps), err)
		if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) {
			return engine.Permanent(err)
		}
		return err
	}
	n.made++
	s.placeholders.Created(created)
	return nil
}
