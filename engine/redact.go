package engine

import (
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

// redactor hides a step's secrets in what the step says. Its zero value hides nothing.
type redactor struct {
	mu sync.Mutex
	// forms are the secrets as they might be spelled, longest first.
	forms []string
}

func (r *redactor) add(secrets []string) {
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

func (r *redactor) text(text string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, form := range r.forms {
		text = strings.ReplaceAll(text, form, hidden)
	}
	return text
}

// json hides secrets in the strings of a JSON value, and drops a value that is not JSON.
func (r *redactor) json(value json.RawMessage) json.RawMessage {
	if !json.Valid(value) {
		return nil
	}
	r.mu.Lock()
	none := len(r.forms) == 0
	r.mu.Unlock()
	if none {
		return value
	}
	// Searching the text is not enough: JSON has many ways to spell a string.
	tree, _ := parseJSON(value)
	clean, _ := json.Marshal(r.tree(tree))
	return clean
}

func (r *redactor) tree(v any) any {
	switch v := v.(type) {
	case string:
		return r.text(v)
	case json.Number:
		if r.text(string(v)) != string(v) {
			return hidden
		}
	case []any:
		for i := range v {
			v[i] = r.tree(v[i])
		}
	case map[string]any:
		clean := make(map[string]any, len(v))
		for key, item := range v {
			clean[r.text(key)] = r.tree(item)
		}
		return clean
	}
	return v
}

func (r *redactor) logger(log *slog.Logger) *slog.Logger {
	return slog.New(redactingHandler{log.Handler(), r})
}

type redactingHandler struct {
	slog.Handler
	hide *redactor
}

func (h redactingHandler) Handle(ctx context.Context, record slog.Record) error {
	clean := slog.NewRecord(record.Time, record.Level, h.hide.text(record.Message), record.PC)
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
	a.Key, a.Value = h.hide.text(a.Key), a.Value.Resolve()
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
	if clean := h.hide.text(text); clean != text {
		a.Value = slog.StringValue(clean)
	}
	return a
}

// clip shortens text to about n bytes.
func clip(text string, n int) string {
	if len(text) <= n {
		return text
	}
	return strings.ToValidUTF8(text[:n], "") + "…"
}
