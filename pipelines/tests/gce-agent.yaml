# With no pipelines of its own, this gets the default ones.
sources:
  gce: {}
