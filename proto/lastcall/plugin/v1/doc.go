// Package pluginv1 is the wire contract between lastcall and its plugins,
// generated from plugin.proto. Plugins in Go use the SDK instead.
package pluginv1

//go:generate sh -c "cd ../../../.. && buf generate"
