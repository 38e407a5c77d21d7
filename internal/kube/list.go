package kube

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// readSize is large, since HTTP/2 acknowledges each read with a write.
const readSize = 128 << 10

// List reads the objects that the options select.
func (r Resource[T]) List(ctx context.Context, options metav1.ListOptions) ([]*T, error) {
	var items []*T
	_, err := r.Each(ctx, options, func(item *T) { items = append(items, item) })
	return items, err
}

// Each is List for many objects, which are never all in memory. It returns the resource version to watch from.
func (r Resource[T]) Each(ctx context.Context, options metav1.ListOptions, visit func(*T)) (string, error) {
	return r.Scan(ctx, options, func(item *T) { visit(new(*item)) })
}

// Scan is Each for a visitor that may keep an item's fields, but not the item, which the next one overwrites.
func (r Resource[T]) Scan(ctx context.Context, options metav1.ListOptions, visit func(*T)) (string, error) {
	if options.Limit == 0 {
		options.Limit = 250
	}
	for {
		var position metav1.ListMeta
		err := r.call(ctx, "list", "", listTimeout, func(ctx context.Context) error {
			body, err := r.query(options).Stream(ctx)
			if err != nil {
				return err
			}
			defer body.Close()
			if position, err = readPage(bufio.NewReader(body), visit); err != nil {
				return fmt.Errorf("reading a list of %s: %w", r.name, err)
			}
			return nil
		})
		if err != nil {
			return "", err
		}
		if position.Continue == "" {
			return position.ResourceVersion, nil
		}
		options.Continue = position.Continue
		options.ResourceVersion = ""
	}
}

// readPage visits each item as it arrives. client-go would wait for the whole page, and hold four copies of it.
func readPage[T any](body *bufio.Reader, visit func(*T)) (position metav1.ListMeta, err error) {
	// The envelope is a runtime.Unknown after this prefix. Every list has the same two fields.
	const prefix, listField, metadataField, itemsField = "k8s\x00", 2, 1, 2
	if start, _ := body.Peek(len(prefix)); string(start) != prefix {
		return readJSONPage(body, visit)
	}
	_, _ = body.Discard(len(prefix)) // it is in the buffer
	var message bytes.Buffer
	var item, empty T
	inList := func(field uint64, value *io.LimitedReader) error {
		message.Reset()
		if _, err := io.CopyN(&message, value, value.N); err != nil {
			return err
		}
		switch field {
		case metadataField:
			return position.Unmarshal(message.Bytes())
		case itemsField:
			item = empty
			if err := any(&item).(interface{ Unmarshal([]byte) error }).Unmarshal(message.Bytes()); err != nil {
				return err
			}
			visit(&item)
		}
		return nil
	}
	found := false
	err = eachField(body, func(field uint64, value *io.LimitedReader) error {
		if field != listField {
			return nil
		}
		found = true
		return eachField(bufio.NewReaderSize(value, int(min(value.N, readSize))), inList)
	})
	if err == nil && !found {
		err = io.ErrUnexpectedEOF
	}
	return position, err
}

func readJSONPage[T any](body io.Reader, visit func(*T)) (metav1.ListMeta, error) {
	var page struct {
		Metadata metav1.ListMeta
		Items    []*T
	}
	if err := json.NewDecoder(body).Decode(&page); err != nil {
		return page.Metadata, err
	}
	for _, item := range page.Items {
		visit(item)
	}
	return page.Metadata, nil
}

// eachField reads a protobuf message whose fields all have a length.
func eachField(message *bufio.Reader, read func(field uint64, value *io.LimitedReader) error) error {
	const typeBits = 3
	for {
		tag, err := binary.ReadUvarint(message)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		length, err := binary.ReadUvarint(message)
		if err != nil {
			return err
		}
		value := &io.LimitedReader{R: message, N: int64(length)}
		if err := read(tag>>typeBits, value); err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, value, value.N); err != nil {
			return err
		}
	}
}
