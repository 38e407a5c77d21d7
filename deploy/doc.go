// Package deploy holds the chart, the plain manifest, the image and the cloud
// templates. It has no Go of its own.
package deploy

//go:generate go run ../cmd/lastcall/internal/generate
