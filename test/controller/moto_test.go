package controller_test

import (
	"encoding/xml"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

// Moto is a reading of the AWS APIs that owes nothing to ours.
func TestMotoSpotNoticeEmptiesBothKindsOfLoadBalancerAndARestartRefillsThem(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	account := newMotoAccount(t, m.id)
	registered := account.ports()
	if want := []int32{0, 30080, 30443}; !slices.Equal(registered, want) {
		t.Fatalf("moto has the ports %v, want %v", registered, want)
	}

	seen := r.watchOrder(func() {
		if left := account.ports(); len(left) > 0 {
			t.Errorf("a pod is evicted while the ports %v are registered", left)
		}
	})
	target, err := url.Parse(account.URL)
	lab.Check(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	endpoint := r.serve(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if strings.Contains(peek(request), "Action=Deregister") && !seen.labelled.Load() {
			t.Error("a deregistration came before the label")
		}
		forward.ServeHTTP(w, request)
	}))
	r.leader(lab.HandlerOptions{Kubeconfig: seen.Kubeconfig, Env: standin.Env(endpoint), Config: `
sources:
  sqs: {queueURL: "` + *account.queue + `", nodeSelector: ` + r.selector() + `}
pipelines:
  - name: spot
    events: [spot-interruption]
    steps: [{uses: cordon}, {uses: elb.deregister, with: {tags: {cluster: prod}}}, {uses: drain}]
`})

	account.send(standin.HookTest(workers))
	account.send(standin.SNS(standin.Spot(m.id, "stop")))
	r.awaitOutcome(m, engine.SpotInterruption, engine.Success)
	r.AwaitGone(m.pods...)

	nextSecond()
	account.send(standin.StateChange(m.id, "running"))
	r.AwaitCordon(m.node, false)
	lab.Eventually(t, "every registration to be back", func() bool { return slices.Equal(account.ports(), registered) })
	lab.Eventually(t, "an empty queue", account.queueIsEmpty)
}

// motoAccount has a queue, and one instance in a classic load balancer and two target groups.
// Moto keeps one port for each target, so each group has its own.
type motoAccount struct {
	*lab.Moto
	t        *testing.T
	queues   *sqs.Client
	classics *elb.Client
	groups   *elbv2.Client
	queue    *string
	arns     []*string
}

func newMotoAccount(t *testing.T, instance string) *motoAccount {
	moto, ctx := lab.NewMoto(t), t.Context()
	config := aws.Config{Region: standin.Region, BaseEndpoint: &moto.URL, Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")}
	a := &motoAccount{Moto: moto, t: t, queues: sqs.NewFromConfig(config), classics: elb.NewFromConfig(config), groups: elbv2.NewFromConfig(config)}
	queue, err := a.queues.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: new("notices")})
	lab.Check(t, err)
	a.queue = queue.QueueUrl

	classic := new("old")
	_, err = a.classics.CreateLoadBalancer(ctx, &elb.CreateLoadBalancerInput{
		LoadBalancerName: classic, AvailabilityZones: []string{standin.Region + "a"}, Tags: []elbtypes.Tag{{Key: new("cluster"), Value: new("prod")}},
		Listeners: []elbtypes.Listener{{Protocol: new("TCP"), LoadBalancerPort: 80, InstancePort: aws.Int32(30080)}},
	})
	lab.Check(t, err)
	_, err = a.classics.RegisterInstancesWithLoadBalancer(ctx, &elb.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: classic, Instances: []elbtypes.Instance{{InstanceId: &instance}}})
	lab.Check(t, err)

	vpc := a.defaultVPC()
	for name, port := range map[string]int32{"http": 30080, "https": 30443} {
		created, err := a.groups.CreateTargetGroup(ctx, &elbv2.CreateTargetGroupInput{
			Name: &name, Protocol: elbv2types.ProtocolEnumHttp, Port: aws.Int32(80), VpcId: &vpc, TargetType: elbv2types.TargetTypeEnumInstance,
			Tags: []elbv2types.Tag{{Key: new("cluster"), Value: new("prod")}},
		})
		lab.Check(t, err)
		arn := created.TargetGroups[0].TargetGroupArn
		_, err = a.groups.RegisterTargets(ctx, &elbv2.RegisterTargetsInput{TargetGroupArn: arn, Targets: []elbv2types.TargetDescription{{Id: &instance, Port: &port}}})
		lab.Check(t, err)
		a.arns = append(a.arns, arn)
	}
	return a
}

func (a *motoAccount) send(body string) {
	_, err := a.queues.SendMessage(a.t.Context(), &sqs.SendMessageInput{QueueUrl: a.queue, MessageBody: &body})
	lab.Check(a.t, err)
}

func (a *motoAccount) queueIsEmpty() bool {
	out, err := a.queues.GetQueueAttributes(a.t.Context(), &sqs.GetQueueAttributesInput{QueueUrl: a.queue, AttributeNames: []sqstypes.QueueAttributeName{"All"}})
	return err == nil && out.Attributes["ApproximateNumberOfMessages"] == "0" && out.Attributes["ApproximateNumberOfMessagesNotVisible"] == "0"
}

// ports lists the registrations, with 0 for the classic one. Any goroutine may call it.
func (a *motoAccount) ports() (ports []int32) {
	described, err := a.classics.DescribeLoadBalancers(a.t.Context(), nil)
	if err != nil {
		a.t.Error(err)
		return nil
	}
	ports = make([]int32, len(described.LoadBalancerDescriptions[0].Instances))
	for _, arn := range a.arns {
		health, err := a.groups.DescribeTargetHealth(a.t.Context(), &elbv2.DescribeTargetHealthInput{TargetGroupArn: arn})
		if err != nil {
			a.t.Error(err)
			return nil
		}
		for _, target := range health.TargetHealthDescriptions {
			ports = append(ports, *target.Target.Port)
		}
	}
	slices.Sort(ports)
	return ports
}

// defaultVPC asks by hand, since the EC2 SDK is too large to link. Moto routes by the credential's scope.
func (a *motoAccount) defaultVPC() string {
	request, err := http.NewRequestWithContext(a.t.Context(), http.MethodPost, a.URL, strings.NewReader("Action=DescribeVpcs&Version=2016-11-15"))
	lab.Check(a.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=test/20260101/"+standin.Region+"/ec2/aws4_request, SignedHeaders=host, Signature=0")
	response, err := http.DefaultClient.Do(request)
	lab.Check(a.t, err)
	defer response.Body.Close()
	var described struct {
		ID string `xml:"vpcSet>item>vpcId"`
	}
	lab.Check(a.t, xml.NewDecoder(response.Body).Decode(&described))
	return described.ID
}
