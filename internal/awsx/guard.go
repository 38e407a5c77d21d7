package awsx

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/lastcall-dev/lastcall/engine"
)

// LongestBackoff is the longest pause before a failed call is made again.
const LongestBackoff = 5 * time.Second

// callTimeout covers one call with the SDK's own retries, beyond any long poll.
const callTimeout = 10 * time.Second

// guardCalls gives every call a timeout and a span, and explains a denial.
func guardCalls(stack *middleware.Stack) error {
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("lastcall", guard), middleware.After)
}

func guard(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (
	out middleware.InitializeOutput, metadata middleware.Metadata, err error,
) {
	service, operation := iamPrefix(awsmiddleware.GetServiceID(ctx)), awsmiddleware.GetOperationName(ctx)
	if parent := trace.SpanFromContext(ctx); parent.IsRecording() {
		_, span := parent.TracerProvider().Tracer("lastcall").Start(ctx, "aws "+service+":"+operation,
			trace.WithSpanKind(trace.SpanKindClient),
			trace.WithAttributes(attribute.String("rpc.system", "aws-api"), attribute.String("rpc.service", service),
				attribute.String("rpc.method", operation), attribute.String("cloud.region", awsmiddleware.GetRegion(ctx))))
		defer func() {
			if id, ok := awsmiddleware.GetRequestIDMetadata(metadata); ok {
				span.SetAttributes(attribute.String("aws.request_id", id))
			}
			if err != nil {
				span.SetStatus(codes.Error, err.Error())
			}
			span.End()
		}()
	}
	timeout := callTimeout
	if receive, ok := in.Parameters.(*sqs.ReceiveMessageInput); ok {
		timeout += time.Duration(receive.WaitTimeSeconds) * time.Second
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	out, metadata, err = next.HandleInitialize(bounded, in)
	return out, metadata, explain(err, service, operation)
}

func iamPrefix(serviceID string) string {
	switch serviceID {
	case sqs.ServiceID:
		return "sqs"
	case autoscaling.ServiceID:
		return "autoscaling"
	}
	return "elasticloadbalancing"
}

func explain(err error, service, operation string) error {
	// A batch call is allowed by the permission for its single form.
	permission := service + ":" + strings.TrimSuffix(operation, "Batch")
	switch Code(err) {
	case "AccessDenied", "AccessDeniedException", "UnauthorizedOperation":
		if inner, ok := errors.AsType[*smithy.OperationError](err); ok && inner.Service() == "STS" {
			return fmt.Errorf("the IAM role cannot be assumed: check its trust policy: %w", err)
		}
	case "KmsAccessDenied", "KMS.AccessDeniedException":
		permission = "kms:Decrypt"
	default:
		return err
	}
	return engine.Permanent(&DeniedError{Permission: permission, cause: err})
}

// DeniedError is a call that IAM refused. It comes wrapped in [engine.Permanent].
type DeniedError struct {
	Permission string
	cause      error
}

func (e *DeniedError) Error() string {
	return fmt.Sprintf("grant the IAM permission %s: %v", e.Permission, e.cause)
}

func (e *DeniedError) Unwrap() error { return e.cause }

// Unauthorized reports whether a call failed for want of credentials or of a permission.
func Unauthorized(err error) bool {
	_, denied := errors.AsType[*DeniedError](err)
	// The instance's profile is the last place in which the SDK looks, and this error has no type.
	return denied || err != nil && strings.Contains(err.Error(), "no EC2 IMDS role found")
}

// Code returns the error code that AWS answered with, or "".
func Code(err error) string {
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return answer.ErrorCode()
	}
	return ""
}
