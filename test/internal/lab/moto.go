package lab

import "context"

// Moto is a running moto_server, which imitates SQS, load balancers and much else of AWS.
type Moto struct {
	*Process
	URL string
}

// StartMoto starts moto and waits until it answers.
func StartMoto(ctx context.Context) (*Moto, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	p, err := StartProcess(Command{Program: "moto_server", Args: []string{"--host", loopback, "--port", portOf(addr)}})
	if err != nil {
		return nil, err
	}
	m := &Moto{Process: p, URL: "http://" + addr}
	if err := p.WaitHTTP(ctx, m.URL+"/moto-api/"); err != nil {
		p.Kill()
		return nil, err
	}
	return m, nil
}

// Env points the AWS SDK at moto.
func (m *Moto) Env() []string { return []string{"AWS_ENDPOINT_URL=" + m.URL} }
