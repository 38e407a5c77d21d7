//go:build !linux

package main

import "log"

func main() { log.Fatal("Real nodes cannot run here: a kubelet needs Linux.") }
