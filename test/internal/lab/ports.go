package lab

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

const loopback = "127.0.0.1"

var claims struct {
	sync.Mutex
	held []net.PacketConn
}

// FreeAddr returns a loopback address for a child process to listen on. It is
// this process's until it exits.
//
// The port is below the range that the kernel gives to outgoing connections and
// to listeners on port 0, and other lab processes leave it alone because its UDP
// twin stays bound. So nothing takes it before the child does.
func FreeAddr() (string, error) {
	const first, count = 12000, 18000
	for range 1000 {
		addr := net.JoinHostPort(loopback, strconv.Itoa(first+rand.IntN(count)))
		claim, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		if !portIsFree(addr) {
			_ = claim.Close()
			continue
		}
		claims.Lock()
		claims.held = append(claims.held, claim)
		claims.Unlock()
		return addr, nil
	}
	return "", errors.New("found no free port on " + loopback)
}

// portIsFree binds the port for a moment. No fork may happen meanwhile, or the
// child would hold the socket open until its exec.
func portIsFree(addr string) bool {
	forking.Lock()
	defer forking.Unlock()
	l, err := net.Listen("tcp", addr)
	return err == nil && l.Close() == nil
}

// closedAddr is an address of ours on which nothing ever listens.
var closedAddr = sync.OnceValues(FreeAddr)

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

func listen() (net.Listener, error) { return net.Listen("tcp", loopback+":0") }
