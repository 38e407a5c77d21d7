// Package engine turns termination events into runs of pipelines.
//
// It holds the contracts that the rest of lastcall is written against ([Event],
// [Action], [Source], [Pipeline]) and the [Engine] that keeps a run's promises:
// matching, deadlines, retries, undo and resume. It knows nothing of
// Kubernetes, clouds or YAML.
//
// To write an action, compiled in or served as a plugin, start at [Define].
package engine
