package metadata

import (
	"context"
	"io"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
)

// EC2 reads the EC2 instance metadata service.
type EC2 struct{ sdk *imds.Client }

// EC2 returns a reader that follows the AWS SDK's environment variables.
func (c *Client) EC2() EC2 {
	options := imds.Options{HTTPClient: c, Retryer: renewToken{}, DisableDefaultMaxBackoff: true}
	if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"), "IPv6") {
		options.EndpointMode = imds.EndpointModeStateIPv6
	}
	if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_V1_DISABLED"), "true") {
		options.EnableFallback = aws.FalseTernary
	}
	return EC2{imds.New(options)}
}

// Get reads a path under /latest/meta-data/.
func (e EC2) Get(ctx context.Context, path string) ([]byte, error) {
	reply, err := e.sdk.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if err != nil {
		return nil, err
	}
	defer func() { _ = reply.Content.Close() }()
	return io.ReadAll(reply.Content)
}

// renewToken repeats a call only after a 401, at once, for which the SDK
// fetches a new token. For any other fault the next poll is the retry.
type renewToken struct{ aws.NopRetryer }

func (renewToken) MaxAttempts() int { return 2 }

// IsErrorRetryable goes by the mark that the SDK puts on a 401, which hides the status.
func (renewToken) IsErrorRetryable(err error) bool {
	return retry.RetryableError{}.IsErrorRetryable(err).Bool()
}

func (renewToken) RetryDelay(int, error) (time.Duration, error) { return 0, nil }
