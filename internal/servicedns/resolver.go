// Package servicedns resolves the names of Services without cluster DNS. An agent uses its
// node's resolver, which knows no Service, because cluster DNS may leave during a drain.
package servicedns

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// Lookup returns the addresses of the Service that a host name stands for. Any other name is not found.
type Lookup func(ctx context.Context, name string) (addresses []netip.Addr, found bool)

const (
	// patience is short, since a name such as example.com has to wait for it while the API server is away.
	patience = time.Second
	// mostAddresses fit into one datagram.
	mostAddresses = 16
)

// Resolver answers for Services itself, and asks the usual name servers for every other name.
func Resolver(lookup Lookup) *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if network != "udp" {
			// TCP only repeats a question that a name server has already had.
			return conn, err
		}
		e := &exchange{UDPConn: new(net.UDPConn), unreachable: err, ctx: ctx, lookup: lookup}
		if err == nil {
			e.UDPConn = conn.(*net.UDPConn)
		}
		return e, nil
	}}
}

// exchange carries one question to a name server, unless it is about a Service.
type exchange struct {
	*net.UDPConn
	// unreachable is why there is no connection, which a Service's name does not need.
	unreachable error
	ctx         context.Context
	lookup      Lookup
	answer      []byte
}

func (e *exchange) Write(query []byte) (int, error) {
	e.answer = e.answerFor(query)
	switch {
	case e.answer != nil:
		return len(query), nil
	case e.unreachable != nil:
		return 0, e.unreachable
	}
	return e.UDPConn.Write(query)
}

func (e *exchange) Read(into []byte) (int, error) {
	if e.answer != nil {
		return copy(into, e.answer), nil
	}
	return e.UDPConn.Read(into)
}

// answerFor returns nil unless the query is for the address of a Service.
func (e *exchange) answerFor(query []byte) []byte {
	var message dnsmessage.Message
	if message.Unpack(query) != nil || len(message.Questions) != 1 {
		return nil
	}
	question := message.Questions[0]
	if question.Type != dnsmessage.TypeA && question.Type != dnsmessage.TypeAAAA {
		return nil
	}
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	addresses, found := e.lookup(ctx, strings.ToLower(strings.TrimSuffix(question.Name.String(), ".")))
	if !found {
		return nil
	}
	message.Response = true
	message.Authoritative = true
	header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
	for _, address := range addresses[:min(len(addresses), mostAddresses)] {
		switch address = address.Unmap(); {
		case address.Is4() && question.Type == dnsmessage.TypeA:
			message.Answers = append(message.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: address.As4()}})
		case address.Is6() && question.Type == dnsmessage.TypeAAAA:
			message.Answers = append(message.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: address.As16()}})
		}
	}
	answer, _ := message.Pack() // its parts have just been unpacked
	return answer
}
