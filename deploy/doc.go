// Package deploy holds the chart, the plain manifest, the image and the cloud
// templates. Its only Go is the generator of the files that derive from others.
package deploy

//go:generate go run ./internal/generate
