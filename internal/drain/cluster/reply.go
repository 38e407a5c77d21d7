package cluster

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

var budgetInCause = regexp.MustCompile(`disruption budget (\S+)`)

var throttling = result.Blocker{Kind: result.ByError, Text: "API server throttling"}

// longestThrottle cuts the API server's Retry-After, which grows to 32 s and outlasts the storm. The narrowed gate spares the server instead.
const longestThrottle = 5 * time.Second

// isThrottling is false for a budget's or a webhook's 429.
func isThrottling(err error) bool {
	return apierrors.IsTooManyRequests(err) && strings.Contains(strings.ToLower(err.Error()), "too many requests")
}

// readReply gives the meaning of the answer to an eviction or a deletion.
func readReply(namespace string, err error) machine.Reply {
	if err == nil {
		return machine.Reply{Accepted: true}
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		err = machine.ErrNoAnswer
	}
	failed := machine.Reply{Blocker: errorBlocker(err)}
	answer, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		failed.Unsure = true
		return failed
	}
	status := answer.Status()
	if text, ok := refusingBudget(namespace, status); ok {
		return machine.Reply{Blocker: result.Blocker{Kind: result.ByBudget, Text: text}}
	}
	switch {
	case aboutBudget(status):
		// A conflict over a busy budget's status says nothing of the pod.
	case isGone(err), apierrors.IsConflict(err) && strings.Contains(status.Message, "UID"):
		return machine.Reply{Gone: true}
	case apierrors.IsConflict(err):
		failed.Stale = true
	case kube.Denied(err):
		failed.Denied = true
		if apierrors.IsForbidden(err) {
			failed.RetryAfter = 5 * time.Second
		}
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return machine.Reply{Blocker: result.Blocker{Kind: result.ByError, Text: "the deletion of namespace " + namespace}, RetryAfter: time.Minute}
	case apierrors.IsForbidden(err):
		failed.RetryAfter = 5 * time.Second
	case isThrottling(err):
		failed.Blocker = throttling
	}
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		failed.RetryAfter = time.Duration(seconds) * time.Second
	}
	if failed.Blocker == throttling {
		failed.RetryAfter = min(failed.RetryAfter, longestThrottle)
	}
	failed.Unsure = status.Code >= 500
	return failed
}

// failedWrite reads the answer to a write of a pod's or a budget's status.
func failedWrite(namespace string, err error) machine.Reply {
	if err == nil {
		return machine.Reply{Accepted: true}
	}
	answer := machine.Reply{Blocker: errorBlocker(err), Stale: apierrors.IsConflict(err), Gone: isGone(err)}
	if answer.Stale || answer.Gone {
		return answer
	}
	general := readReply(namespace, err)
	answer.Unsure = general.Unsure
	answer.WriteFailed = true
	answer.Warning = err
	answer.Denied = general.Denied || apierrors.IsForbidden(err)
	return answer
}

// refusingBudget describes the budget behind a refusal, as far as the reply names it.
func refusingBudget(namespace string, status metav1.Status) (string, bool) {
	if strings.Contains(status.Message, "more than one PodDisruptionBudget") {
		return "overlapping budgets", true
	}
	if status.Details == nil {
		return "", false
	}
	if status.Reason == metav1.StatusReasonForbidden && aboutBudget(status) {
		return "budget " + namespace + "/" + status.Details.Name, true
	}
	for _, cause := range status.Details.Causes {
		if cause.Type != policyv1.DisruptionBudgetCause {
			continue
		}
		if name := budgetInCause.FindStringSubmatch(cause.Message); name != nil {
			return "budget " + namespace + "/" + name[1], true
		}
		return "a budget", true
	}
	return "", false
}

func aboutBudget(status metav1.Status) bool {
	return status.Details != nil && strings.HasPrefix(strings.ToLower(status.Details.Kind), "poddisruptionbudget")
}

func errorBlocker(err error) result.Blocker {
	return result.Blocker{Kind: result.ByError, Text: "error: " + result.Shorten(err.Error())}
}

// isGone is false for a proxy's bare 404, which says nothing of the pod.
func isGone(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}
