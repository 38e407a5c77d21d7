// Package lab runs what lastcall is tested against, all on loopback: a real
// Kubernetes control plane, a stand-in kubelet (package nodelab has real ones), AWS's metadata mock, moto,
// receivers for traces and webhooks, and the built binary itself.
//
// The Start functions return errors, so that the demo and the benchmarks can
// use them. A test calls [New] or [NewPrivate] instead and gets a [Lab], whose
// methods fail the test and clean up after it.
package lab
