variable "name" {
  description = "The name of the queue and the policy, and the prefix of the rules. Give each cluster its own."
  type        = string
  default     = "lastcall"

  validation {
    condition     = can(regex("^[A-Za-z0-9_-]{1,50}$", var.name))
    error_message = "The name must be 1 to 50 letters, digits, dashes and underscores."
  }
}

# A map, since a group's name may be unknown until it has been created.
variable "groups" {
  description = "The names of the Auto Scaling groups to give a termination hook, under keys of your choice."
  type        = map(string)
  default     = {}
}

variable "group_name_patterns" {
  description = "Further groups, with hooks of their own, that lastcall may act on. * is a wildcard."
  type        = list(string)
  default     = []
}

variable "launch_hook" {
  description = "Also hold new instances of groups until their Node is Ready. The chart then needs queue.groupTag."
  type        = bool
  default     = false
}

variable "deregister_load_balancers" {
  description = "Allow the elb.deregister action."
  type        = bool
  default     = false
}

variable "terminate_instances" {
  description = "Allow the instance.terminate action on those groups."
  type        = bool
  default     = false
}

variable "tags" {
  description = "Tags for the queues, the rules and the policy."
  type        = map(string)
  default     = {}
}
