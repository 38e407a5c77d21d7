// Package redact hides secrets in text, JSON and logs.
package redact

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const hidden = "[hidden]"

// Secrets are the strings to hide. The zero value hides nothing.
type Secrets struct {
	mu sync.Mutex
	// forms are the secrets as they might be spelled, longest first.
	forms []string
}

// Add takes more secrets.
func (r *Secrets) Add(secrets ...string) {
	// Hiding a shorter string would mangle ordinary words, and protect nothing.
	const shortest = 4
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, secret := range secrets {
		inJSON, _ := json.Marshal(secret) // a string always encodes
		quoted := strconv.Quote(secret)
		for _, form := range []string{secret, string(inJSON[1 : len(inJSON)-1]), quoted[1 : len(quoted)-1], url.QueryEscape(secret), url.PathEscape(secret)} {
			if len(secret) >= shortest && !slices.Contains(r.forms, form) {
				r.forms = append(r.forms, form)
			}
		}
	}
	slices.SortStableFunc(r.forms, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
}

// Text replaces each secret.
func (r *Secrets) Text(text string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, form := range r.forms {
		text = strings.ReplaceAll(text, form, hidden)
	}
	return text
}

// JSON hides secrets in the strings of a JSON value, and drops a value that is not JSON.
func (r *Secrets) JSON(value json.RawMessage) json.RawMessage {
	// Searching the text is not enough: JSON has many ways to spell a string.
	var tree any
	decoder := json.NewDecoder(bytes.NewReader(value))
	if decoder.UseNumber(); !json.Valid(value) || decoder.Decode(&tree) != nil {
		return nil
	}
	var clean bytes.Buffer
	encoder := json.NewEncoder(&clean)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(r.tree(tree)) // what was decoded encodes
	return bytes.TrimSpace(clean.Bytes())
}

func (r *Secrets) tree(v any) any {
	switch v := v.(type) {
	case string:
		return r.Text(v)
	case json.Number:
		if r.Text(string(v)) != string(v) {
			return hidden
		}
	case []any:
		for i := range v {
			v[i] = r.tree(v[i])
		}
	case map[string]any:
		clean := make(map[string]any, len(v))
		for key, item := range v {
			clean[r.Text(key)] = r.tree(item)
		}
		return clean
	}
	return v
}

// Lines is Text for each of several.
func (r *Secrets) Lines(lines []string) (clean []string) {
	for _, line := range lines {
		clean = append(clean, r.Text(line))
	}
	return clean
}

// Logger hides secrets in messages and attributes.
func (r *Secrets) Logger(log *slog.Logger) *slog.Logger {
	return slog.New(redactingHandler{log.Handler(), r})
}

type redactingHandler struct {
	slog.Handler
	hide *Secrets
}

func (h redactingHandler) Handle(ctx context.Context, record slog.Record) error {
	clean := slog.NewRecord(record.Time, record.Level, h.hide.Text(record.Message), record.PC)
	record.Attrs(func(a slog.Attr) bool {
		clean.AddAttrs(h.attr(a))
		return true
	})
	return h.Handler.Handle(ctx, clean)
}

func (h redactingHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return redactingHandler{h.Handler.WithAttrs(h.attrs(attrs)), h.hide}
}

func (h redactingHandler) WithGroup(name string) slog.Handler {
	return redactingHandler{h.Handler.WithGroup(name), h.hide}
}

func (h redactingHandler) attrs(attrs []slog.Attr) []slog.Attr {
	clean := make([]slog.Attr, len(attrs))
	for i, a := range attrs {
		clean[i] = h.attr(a)
	}
	return clean
}

func (h redactingHandler) attr(a slog.Attr) slog.Attr {
	a.Key, a.Value = h.hide.Text(a.Key), a.Value.Resolve()
	if a.Value.Kind() == slog.KindGroup {
		a.Value = slog.GroupValue(h.attrs(a.Value.Group())...)
		return a
	}
	text := fmt.Sprintf("%+v", a.Value.Any())
	switch raw := a.Value.Any().(type) {
	case []byte:
		text = string(raw)
	case json.RawMessage:
		text = string(raw)
	}
	if clean := h.hide.Text(text); clean != text {
		a.Value = slog.StringValue(clean)
	}
	return a
}
