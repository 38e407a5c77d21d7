package awsx

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/smithy-go"
)

// EC2 makes the two calls that lastcall needs of that API, whose SDK would add 30 MB to the program. It retries nothing.
type EC2 struct {
	config aws.Config
	// sibling has the HTTP client and the endpoint rules of Auto Scaling, which are EC2's but for the name.
	sibling autoscaling.Options
}

// InstanceStatus is the results of an instance's status checks.
type InstanceStatus struct {
	ID       string      `xml:"instanceId"`
	System   StatusCheck `xml:"systemStatus"`
	Instance StatusCheck `xml:"instanceStatus"`
}

// StatusCheck is "ok", "impaired", "insufficient-data" or the like.
type StatusCheck struct {
	Status        string    `xml:"status"`
	ImpairedSince time.Time `xml:"details>item>impairedSince"`
}

// Unhealthy lists the running instances that fail a check, or for which it has no data. The check is "system-status" or "instance-status".
func (e *EC2) Unhealthy(ctx context.Context, check string) ([]InstanceStatus, error) {
	found, err := e.describe(ctx, "DescribeInstanceStatus", check+".status", "impaired", "insufficient-data")
	return found.Statuses, err
}

// InReservation lists the running instances of a capacity reservation.
func (e *EC2) InReservation(ctx context.Context, reservation string) (ids []string, err error) {
	found, err := e.describe(ctx, "DescribeInstances", "capacity-reservation-id", reservation)
	for _, instance := range found.Instances {
		if instance.State == "running" || instance.State == "pending" {
			ids = append(ids, instance.ID)
		}
	}
	return ids, err
}

// ec2Reply gathers the pages of either call.
type ec2Reply struct {
	Statuses  []InstanceStatus `xml:"instanceStatusSet>item"`
	Instances []struct {
		ID    string `xml:"instanceId"`
		State string `xml:"instanceState>name"`
	} `xml:"reservationSet>item>instancesSet>item"`
	NextToken string `xml:"nextToken"`

	XMLName xml.Name
	Code    string `xml:"Errors>Error>Code"`
	Message string `xml:"Errors>Error>Message"`
}

func (e *EC2) describe(ctx context.Context, action, filter string, values ...string) (reply ec2Reply, err error) {
	form := url.Values{"Action": {action}, "Version": {"2016-11-15"}, "MaxResults": {"500"}, "Filter.1.Name": {filter}}
	for i, value := range values {
		form.Set(fmt.Sprint("Filter.1.Value.", i+1), value)
	}
	for {
		reply.NextToken = ""
		if err := e.call(ctx, form, &reply); err != nil {
			return ec2Reply{}, fmt.Errorf("calling EC2's %s: %w", action, explain(err, "ec2", action))
		}
		if reply.NextToken == "" {
			return reply, nil
		}
		form.Set("NextToken", reply.NextToken)
	}
}

func (e *EC2) call(ctx context.Context, form url.Values, reply *ec2Reply) error {
	const largestPage = 32 << 20
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	endpoint, err := e.endpoint(ctx)
	if err != nil {
		return err
	}
	credentials, err := e.config.Credentials.Retrieve(ctx)
	if err != nil {
		return fmt.Errorf("getting AWS credentials: %w", err)
	}
	body := form.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	sum := sha256.Sum256([]byte(body))
	if err := signer.NewSigner().SignHTTP(ctx, credentials, request, hex.EncodeToString(sum[:]), "ec2", e.config.Region, time.Now()); err != nil {
		return err
	}
	response, err := e.sibling.HTTPClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	err = xml.NewDecoder(io.LimitReader(response.Body, largestPage)).Decode(reply)
	switch {
	case response.StatusCode != http.StatusOK:
		return &smithy.GenericAPIError{Code: cmp.Or(reply.Code, response.Status), Message: reply.Message}
	case err == nil && reply.XMLName.Local != form.Get("Action")+"Response":
		// A proxy's page must not pass for an empty list.
		return fmt.Errorf("the answer is a %.40q, not EC2's", reply.XMLName.Local)
	}
	return err
}

func (e *EC2) endpoint(ctx context.Context) (string, error) {
	if own := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_EC2"), aws.ToString(e.config.BaseEndpoint)); own != "" {
		return own, nil
	}
	options := e.sibling.EndpointOptions
	found, err := e.sibling.EndpointResolverV2.ResolveEndpoint(ctx, autoscaling.EndpointParameters{
		Region:  &e.config.Region,
		UseFIPS: new(options.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled), UseDualStack: new(options.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled),
	})
	return strings.Replace(found.URI.String(), "//autoscaling", "//ec2", 1), err
}
