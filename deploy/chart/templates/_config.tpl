{{/* Fills in a role's config, steps and images. It takes {root, role, sources, queued}. */}}
{{- define "lastcall.configure" -}}
{{- $v := .root.Values -}}
{{- $role := .role -}}
{{- $groups := deepCopy $v.stepGroups -}}
{{- if or $v.webhook.url $v.webhook.existingSecret -}}
  {{- $_ := set $groups "notify" (list (dict "uses" "webhook" "with" (dict "url" "${file:/var/run/lastcall/webhook/url}"))) -}}
{{- end -}}

{{- $pipelines := $role.values.pipelines -}}
{{- if $role.values.defaultPipelines -}}
  {{- $pipelines = concat $pipelines (include "lastcall.defaults" (set . "notify" (hasKey $groups "notify")) | fromJsonArray) -}}
{{- end -}}
{{- if not $pipelines -}}
  {{- fail (printf "%s.defaultPipelines is false, so %s.pipelines must not be empty" $role.name $role.name) -}}
{{- end -}}

{{- $found := dict "steps" list "groups" dict -}}
{{- range $pipelines -}}
  {{- include "lastcall.walk" (dict "steps" (concat .steps (.finally | default list)) "groups" $groups "found" $found) -}}
{{- end -}}
{{- $_ := set $role "steps" $found.steps -}}

{{/* A role gets only the plugins that it uses. */}}
{{- $plugins := dict -}}
{{- $_ := set $role "images" dict -}}
{{- range $found.steps -}}
  {{- if contains "/" .uses -}}
    {{- $name := splitList "/" .uses | first -}}
    {{- $plugin := get $v.plugins $name | required (printf "a step uses %s, but plugins has no %q" .uses $name) | deepCopy -}}
    {{- if $plugin.image -}}
      {{- $_ := set $role.images $name (dict "image" $plugin.image "program" (first $plugin.command)) -}}
      {{- $_ := set $plugin "command" (prepend (rest $plugin.command) (print "/opt/lastcall/" $name)) -}}
    {{- end -}}
    {{- $_ := set $plugins $name (omit $plugin "image") -}}
  {{- end -}}
{{- end -}}

{{/* With no source the program picks the defaults for the cloud that it finds; the steps above are for RBAC. */}}
{{- if .sources -}}
  {{- range $key, $value := dict "sources" .sources "plugins" $plugins "stepGroups" $found.groups "pipelines" $pipelines -}}
    {{- if $value -}}
      {{- $_ := set $role.config $key $value -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Adds steps, and the groups that they include, to found. It takes {steps, groups, found}. */}}
{{- define "lastcall.walk" -}}
{{- range .steps -}}
  {{- if not .include -}}
    {{- $_ := set $.found "steps" (append $.found.steps .) -}}
  {{- else if not (hasKey $.found.groups .include) -}}
    {{- $group := get $.groups .include | required (printf "a step includes %q, but stepGroups has no such group" .include) -}}
    {{- $_ := set $.found.groups .include $group -}}
    {{- include "lastcall.walk" (dict "steps" $group "groups" $.groups "found" $.found) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* The default pipelines that a role needs beside its own, as JSON. It takes {root, role, sources, queued, notify}. */}}
{{- define "lastcall.defaults" -}}
{{- $v := .root.Values -}}
{{- $sources := .sources | default (dict "imds" dict) -}}
{{- $files := list -}}
{{- if or (hasKey $sources "gce") (hasKey $sources "azure") -}}
  {{- $files = list "spot" "maintenance" -}}
{{- end -}}
{{- if hasKey $sources "imds" -}}
  {{- $files = list "spot" (ternary "rebalance-drain" "rebalance" $v.drainOnRebalance) "maintenance" "scale-in" -}}
  {{/* An agent that took these first would get round the controller's concurrency limits. */}}
  {{- if .queued -}}
    {{- $files = without $files "scale-in" "rebalance-drain" -}}
  {{- end -}}
{{- end -}}
{{- if hasKey $sources "sqs" -}}
  {{- $files = list "spot" (ternary "rebalance-drain-controller" "rebalance" $v.drainOnRebalance) "maintenance" "scale-in-controller" -}}
  {{- if $sources.sqs.groupTag -}}
    {{- $files = append $files "launch" -}}
  {{- end -}}
  {{- $files = append $files "state-change" -}}
{{- end -}}
{{- range $source, $file := dict "nodeAge" "node-expiry" "nodeCondition" "node-condition" -}}
  {{- if hasKey $sources $source -}}
    {{- $files = append $files $file -}}
  {{- end -}}
{{- end -}}

{{- $shipped := .root.Files.Get "pipelines.yaml" | fromYaml -}}
{{- $deregister := and $v.deregisterLoadBalancers (or (hasKey $sources "imds") (hasKey $sources "sqs")) -}}
{{- $defaults := list -}}
{{- range $files -}}
  {{- $pipeline := get $shipped . -}}
  {{- $event := first $pipeline.events -}}
  {{- $replaced := false -}}
  {{- range $.role.values.pipelines -}}
    {{- $replaced = or $replaced (eq .name $pipeline.name) (and (has $event .events) (not (or (hasKey . "if") .nodeSelector))) -}}
  {{- end -}}

  {{- $steps := list -}}
  {{- range $pipeline.steps -}}
    {{- if and $deregister (eq .uses "drain") -}}
      {{- $step := dict "uses" "elb.deregister" "continueOnError" true -}}
      {{/* These machines do not last until their connections have drained. */}}
      {{- if has $event (list "spot-interruption" "instance-state-change") -}}
        {{- $_ := set (set $step "with" (dict "wait" false)) "timeout" "10s" -}}
      {{- end -}}
      {{- $steps = append $steps $step -}}
    {{- end -}}
    {{- $steps = append $steps . -}}
  {{- end -}}
  {{- $_ := set $pipeline "steps" $steps -}}
  {{- if and $.notify (ne $event "lifecycle-launch") -}}
    {{- $_ := set $pipeline "finally" (list (dict "include" "notify")) -}}
  {{- end -}}
  {{- if not $replaced -}}
    {{- $defaults = append $defaults $pipeline -}}
  {{- end -}}
{{- end -}}
{{- toJson $defaults -}}
{{- end -}}
