output "queue_url" {
  description = "The chart's queue.url."
  value       = aws_sqs_queue.events.url
}

output "dead_letter_queue_url" {
  description = "Where unreadable messages end up."
  value       = aws_sqs_queue.dead_letters.url
}

output "policy_arn" {
  description = "The policy to attach to the controller's IAM role."
  value       = aws_iam_policy.controller.arn
}
