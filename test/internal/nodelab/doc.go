// Package nodelab runs a cluster with real nodes on one Linux machine. Each
// node has its own kubelet, containerd, runc and kube-proxy, in namespaces of
// its own, and can be powered off.
//
// It needs root. A program that uses it starts with [Isolate], which moves it
// into a private network with no route out.
package nodelab
