package kube

import (
	"context"
	"fmt"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const usualPage = 250

// List reads the objects that the options select.
func (r Resource[T]) List(ctx context.Context, options metav1.ListOptions) ([]*T, error) {
	var items []*T
	_, err := r.Each(ctx, options, func(item *T) { items = append(items, item) })
	return items, err
}

// Each is List for many objects: it reads a page at a time, so that they are
// never all in memory. It returns the resource version to watch from.
func (r Resource[T]) Each(ctx context.Context, options metav1.ListOptions, visit func(*T)) (string, error) {
	if options.Limit == 0 {
		options.Limit = usualPage
	}
	for next := r.pageReader(ctx, options); ; {
		current, err := next()
		if err != nil {
			return "", err
		}
		options.Continue = current.Continue
		options.ResourceVersion = ""
		next = r.pageReader(ctx, options)
		// A large page takes about as long to decode as the server needs for the next.
		if current.Continue != "" && options.Limit > usualPage {
			go next() //nolint:errcheck // the call above gets the same result
		}
		if err := current.each(visit); err != nil {
			return "", fmt.Errorf("decoding a list of %s: %w", r.name, err)
		}
		if current.Continue == "" {
			return current.ResourceVersion, nil
		}
	}
}

// pageReader makes its request when it is first called.
func (r Resource[T]) pageReader(ctx context.Context, options metav1.ListOptions) func() (*page[T], error) {
	return sync.OnceValues(func() (*page[T], error) {
		p := &page[T]{}
		return p, r.do(ctx, "list", "", r.query(options), listTimeout, p)
	})
}

// page is a part of a list of any kind. Its items stay in protobuf until they are visited: the API's
// own lists hold them by value, so that thousands of whole pods would be in memory, and be copied several times.
type page[T any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	// Items are those of an answer in JSON.
	Items   []*T `json:"items"`
	encoded [][]byte
}

// DeepCopyObject implements [runtime.Object]. A decoder does not call it.
func (p *page[T]) DeepCopyObject() runtime.Object { panic("a page is never copied") }

// Reset is for the protobuf decoder.
func (p *page[T]) Reset() { *p = page[T]{} }

// Unmarshal is for the protobuf decoder.
func (p *page[T]) Unmarshal(message []byte) error {
	const metadataField, itemsField = 1, 2
	for len(message) > 0 {
		field, _, length := protowire.ConsumeField(message)
		if length < 0 {
			return protowire.ParseError(length)
		}
		value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(field):length])
		message = message[length:]
		switch field {
		case itemsField:
			p.encoded = append(p.encoded, value)
		case metadataField:
			if err := p.ListMeta.Unmarshal(value); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *page[T]) each(visit func(*T)) error {
	for _, item := range p.Items {
		visit(item)
	}
	for _, encoded := range p.encoded {
		item := new(T)
		if err := any(item).(interface{ Unmarshal([]byte) error }).Unmarshal(encoded); err != nil {
			return err
		}
		visit(item)
	}
	return nil
}
