# What the controller may do.

locals {
  # The partition, region and account are the queue's.
  queue_arn   = split(":", aws_sqs_queue.events.arn)
  arn_format  = "arn:${local.queue_arn[1]}:%s:${local.queue_arn[3]}:${local.queue_arn[4]}:%s"
  group_names = concat(values(var.groups), var.group_name_patterns)
  group_arns  = [for name in local.group_names : format(local.arn_format, "autoscaling", "autoScalingGroup:*:autoScalingGroupName/${name}")]

  # `make generate` writes the marked lists.
  statements = [
    {
      Action   = ["sqs:ChangeMessageVisibility", "sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"] # generated: queue
      Resource = [aws_sqs_queue.events.arn]
    },
    # Describe calls cannot be limited to resources.
    {
      Action   = ["autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeLifecycleHooks", "autoscaling:DescribeTags", "ec2:DescribeInstanceStatus", "ec2:DescribeInstances"] # generated: any
      Resource = ["*"]
    },
    {
      Action   = ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"] # generated: group
      Resource = local.group_arns
    },
    {
      Action   = ["autoscaling:TerminateInstanceInAutoScalingGroup"] # generated: group for instance.terminate
      Resource = var.terminate_instances ? local.group_arns : []
    },
    {
      Action   = ["autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeAutoScalingInstances", "ec2:DescribeAccountAttributes", "ec2:DescribeClassicLinkInstances", "ec2:DescribeInstances", "ec2:DescribeInternetGateways", "ec2:DescribeSecurityGroups", "ec2:DescribeSubnets", "ec2:DescribeVpcClassicLink", "ec2:DescribeVpcs", "elasticloadbalancing:DescribeInstanceHealth", "elasticloadbalancing:DescribeLoadBalancers", "elasticloadbalancing:DescribeTags", "elasticloadbalancing:DescribeTargetGroups", "elasticloadbalancing:DescribeTargetHealth"] # generated: any for elb.deregister
      Resource = var.deregister_load_balancers ? ["*"] : []
    },
    # Registering is how a deregistration is undone when the machine stays.
    {
      Action   = ["elasticloadbalancing:DeregisterInstancesFromLoadBalancer", "elasticloadbalancing:DeregisterTargets", "elasticloadbalancing:RegisterInstancesWithLoadBalancer", "elasticloadbalancing:RegisterTargets"] # generated: load balancer for elb.deregister
      Resource = var.deregister_load_balancers ? [format(local.arn_format, "elasticloadbalancing", "*")] : []
    },
  ]
}

resource "aws_iam_policy" "controller" {
  name        = var.name
  description = "What a lastcall controller needs"
  tags        = var.tags

  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for statement in local.statements : merge(statement, { Effect = "Allow" }) if length(statement.Resource) > 0]
  })
}
