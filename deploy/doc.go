// Package deploy holds the chart, the plain manifest, the cloud templates, and
// what builds and publishes a release.
package deploy

import "embed"

//go:generate go run ../cmd/lastcall/internal/generate

// Chart has the files that decide whether Helm takes a set of values.
//
//go:embed chart/values.yaml chart/values.schema.json chart/permissions.yaml chart/templates/*.tpl
var Chart embed.FS
