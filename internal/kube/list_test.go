package kube_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/lastcall-dev/lastcall/internal/kube"
)

// servingPages answers with three pages of two pods each, in protobuf.
func servingPages(t *testing.T, damageList, damageBody func([]byte) []byte) *kube.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		page, _ := strconv.Atoi(r.FormValue("continue"))
		list := corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}, Items: make([]corev1.Pod, 2)}
		for i := range list.Items {
			list.Items[i].Name = fmt.Sprint(2*page + i)
		}
		if page < 2 {
			list.Continue = fmt.Sprint(page + 1)
		}
		raw, _ := list.Marshal()
		body, _ := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Raw: damageList(raw)}).Marshal()
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		_, _ = w.Write(damageBody(append([]byte("k8s\x00"), body...)))
	}))
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestEachVisitsEveryPageInOrder(t *testing.T) {
	client := servingPages(t, slices.Clone, slices.Clone)
	var names []string
	version, err := client.Pods("").Each(t.Context(), metav1.ListOptions{}, func(pod *corev1.Pod) { names = append(names, pod.Name) })
	if err != nil || version != "7" || !slices.Equal(names, []string{"0", "1", "2", "3", "4", "5"}) {
		t.Errorf("got %q at version %q, %v", names, version, err)
	}
}

func TestDamagedListIsAnErrorAndNoShorterList(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"cut off":       func(raw []byte) []byte { return raw[:len(raw)-1] },
		"a broken item": func(raw []byte) []byte { return append(raw, 2<<3|2, 1, 0xff) },
	} {
		if _, err := servingPages(t, damage, slices.Clone).Pods("").List(t.Context(), metav1.ListOptions{}); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

// A list that passed for a shorter one would have a drain end with pods left on the node.
func TestAnswerThatEndsAnywhereIsAnErrorOrTheWholeList(t *testing.T) {
	var length, whole atomic.Int64
	client := servingPages(t, slices.Clone, func(body []byte) []byte {
		whole.Store(int64(len(body)))
		return body[:min(length.Load(), int64(len(body)))]
	})
	for ; length.Load() <= whole.Load(); length.Add(1) {
		if pods, err := client.Pods("").List(t.Context(), metav1.ListOptions{}); err == nil && len(pods) != 6 {
			t.Errorf("cut off after %d bytes: %d pods and no error", length.Load(), len(pods))
		}
	}
}
