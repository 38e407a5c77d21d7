// Package deploy holds the chart, the plain manifest, the cloud templates, and
// what builds and publishes a release. It has no Go of its own.
package deploy

//go:generate go run ../cmd/lastcall/internal/generate
