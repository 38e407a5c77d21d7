# What the controller may do.

locals {
  # The partition, region and account are the queue's.
  queue_arn   = split(":", aws_sqs_queue.events.arn)
  arn_format  = "arn:${local.queue_arn[1]}:%s:${local.queue_arn[3]}:${local.queue_arn[4]}:%s"
  group_names = concat(values(var.groups), var.group_name_patterns)

  statements = [
    {
      Action   = ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes"]
      Resource = [aws_sqs_queue.events.arn]
    },
    # Describe calls cannot be limited to resources.
    {
      Action   = ["autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeLifecycleHooks", "autoscaling:DescribeTags"]
      Resource = ["*"]
    },
    {
      Action = concat(
        ["autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:CompleteLifecycleAction"],
        var.terminate_instances ? ["autoscaling:TerminateInstanceInAutoScalingGroup"] : [],
      )
      Resource = [for name in local.group_names : format(local.arn_format, "autoscaling", "autoScalingGroup:*:autoScalingGroupName/${name}")]
    },
    {
      Action = [
        "elasticloadbalancing:DescribeTargetGroups",
        "elasticloadbalancing:DescribeTargetHealth",
        "elasticloadbalancing:DescribeLoadBalancers",
        "elasticloadbalancing:DescribeInstanceHealth",
        "elasticloadbalancing:DescribeTags",
        "autoscaling:DescribeAutoScalingGroups",
        "ec2:DescribeAccountAttributes",
        "ec2:DescribeClassicLinkInstances",
        "ec2:DescribeInstances",
        "ec2:DescribeInternetGateways",
        "ec2:DescribeSecurityGroups",
        "ec2:DescribeSubnets",
        "ec2:DescribeVpcClassicLink",
        "ec2:DescribeVpcs",
      ]
      Resource = var.deregister_load_balancers ? ["*"] : []
    },
    # Registering is how a deregistration is undone when the machine stays.
    {
      Action = [
        "elasticloadbalancing:DeregisterTargets",
        "elasticloadbalancing:RegisterTargets",
        "elasticloadbalancing:DeregisterInstancesFromLoadBalancer",
        "elasticloadbalancing:RegisterInstancesWithLoadBalancer",
      ]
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
