package aws

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// refusal is an error as AWS gives it.
type refusal struct{ Code, Message string }

func refuse(code, format string, args ...any) *refusal {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

func (r *refusal) status() int {
	switch {
	case strings.HasPrefix(r.Code, "AccessDenied"), r.Code == "UnauthorizedOperation":
		return http.StatusForbidden
	case r.Code == "ServiceUnavailable":
		return http.StatusServiceUnavailable
	case strings.HasPrefix(r.Code, "Internal"), r.Code == "ResourceContention", r.Code == "HealthUnavailable":
		return http.StatusInternalServerError
	}
	return http.StatusBadRequest
}

var serviceOfVersion = map[string]string{"2011-01-01": "autoscaling", "2016-11-15": "ec2", "2012-06-01": "elb", "2015-12-01": "elbv2"}

// ServeHTTP tells the services apart by the request alone, so that one endpoint serves them all.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body) // a cut body is refused below
	}
	call := Call{Service: "sqs", Params: string(body)}
	var params url.Values
	var isSQS bool
	if call.Action, isSQS = strings.CutPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS."); !isSQS {
		params, _ = url.ParseQuery(call.Params)
		call.Service, call.Action = serviceOfVersion[params.Get("Version")], params.Get("Action")
		call.Params, _ = url.QueryUnescape(call.Params)
	}
	if !c.travel(r.Context()) {
		return
	}
	var result any
	var refused *refusal
	switch fault := c.faultFor(call); {
	case fault != nil && fault.Hang:
		<-r.Context().Done()
		refused = refuse("Hang", "no answer")
	case fault != nil:
		refused = refuse(fault.Code, "injected fault")
	case isSQS:
		result, refused = c.serveSQS(r.Context(), call.Action, body)
	default:
		result, refused = c.serveQuery(call, form{params})
	}
	if refused != nil {
		call.Error = refused.Code
	}
	c.record(call)
	if !c.travel(r.Context()) {
		return
	}
	if isSQS {
		writeJSON(w, result, refused)
	} else if call.Service == "ec2" {
		writeEC2(w, call.Action, result, refused)
	} else {
		writeXML(w, call.Action, result, refused)
	}
}

func (c *Cloud) travel(ctx context.Context) bool {
	c.mu.Lock()
	oneWay := c.latency / 2
	c.mu.Unlock()
	select {
	case <-time.After(oneWay):
		return true
	case <-ctx.Done():
		return false
	}
}

func (c *Cloud) serveQuery(call Call, f form) (any, *refusal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case call.Service == "autoscaling":
		return c.serveAutoScaling(call.Action, f)
	case call.Service == "ec2":
		return c.ec2.serve(call.Action, f)
	case call.Service == "":
		return nil, refuse("InvalidAction", "no service has version %q", f.Get("Version"))
	case c.throttled(call):
		return nil, refuse("ThrottlingException", "Rate exceeded")
	case call.Service == "elb":
		return c.serveClassic(call.Action, f)
	}
	return c.serveTargetGroups(call.Action, f)
}

// Errors in writing mean that the client has gone, and are ignored.
func writeJSON(w http.ResponseWriter, result any, refused *refusal) {
	w.Header().Set("Content-Type", "application/x-amz-json-1.0")
	if refused != nil {
		w.WriteHeader(refused.status())
		result = map[string]string{"__type": "com.amazonaws.sqs#" + refused.Code, "message": refused.Message}
	}
	_ = json.NewEncoder(w).Encode(result)
}

func writeXML(w http.ResponseWriter, action string, result any, refused *refusal) {
	w.Header().Set("Content-Type", "text/xml")
	outer, inner := action+"Response", action+"Result"
	if refused != nil {
		w.WriteHeader(refused.status())
		outer, inner, result = "ErrorResponse", "Error", refused
	}
	_, _ = fmt.Fprintf(w, "<%s>", outer)
	_ = xml.NewEncoder(w).EncodeElement(result, xml.StartElement{Name: xml.Name{Local: inner}})
	_, _ = fmt.Fprintf(w, "</%s>", outer)
}

// form is the parameters of the query protocol.
type form struct{ url.Values }

// list reads NAME.member.1, NAME.member.2 and so on, each followed by the suffix.
func (f form) list(name, suffix string) []string {
	var items []string
	for i := 1; f.Has(member(name, i) + suffix); i++ {
		items = append(items, f.Get(member(name, i)+suffix))
	}
	return items
}

func member(name string, i int) string { return name + ".member." + strconv.Itoa(i) }

// page cuts out the page that a request's marker and size ask for, and returns the next marker.
func page[T any](items []T, marker, size string, largest int) ([]T, string) {
	from, _ := strconv.Atoi(marker)
	from = min(max(from, 0), len(items))
	if asked, err := strconv.Atoi(size); err == nil && asked > 0 {
		largest = min(largest, asked)
	}
	if from+largest >= len(items) {
		return items[from:], ""
	}
	return items[from : from+largest], strconv.Itoa(from + largest)
}
