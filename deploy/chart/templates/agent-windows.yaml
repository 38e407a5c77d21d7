{{- if (.Values.agent.windows | default dict).enabled }}
{{- $role := (include "lastcall.roles" . | fromJson).agent }}
{{- $windows := .Values.agent.windows }}
{{- if $role.images }}
{{- fail "a Windows agent cannot copy a plugin from an image: build the plugin into both lastcall images, and leave its image out" }}
{{- end }}

{{- /* It is the Linux agent's pod, but for what Windows does otherwise. */}}
{{- $context := dict "root" . "role" $role }}
{{- $pod := include "lastcall.pod" $context | fromYaml }}
{{- $os := dict "kubernetes.io/os" "windows" }}
{{- $_ := set $pod.metadata "labels" (merge (deepCopy $os) $pod.metadata.labels) }}
{{- $_ := set $pod.spec "nodeSelector" (merge (deepCopy $os) ($pod.spec.nodeSelector | default dict)) }}
{{- $_ := set $pod.spec "os" (dict "name" "windows") }}
{{- $_ := set $pod.spec "hostNetwork" true }}
{{- $_ := set $pod.spec "securityContext" (dict "windowsOptions" (dict "hostProcess" true "runAsUserName" ($windows.runAsUserName | default "NT AUTHORITY\\Local service"))) }}
{{- $container := first $pod.spec.containers }}
{{- $_ := unset $container "securityContext" }}
{{- $repository := required "a release has no Windows image: push your own with `make image` and `make image-windows`, and set image.repository" .Values.image.repository }}
{{- $_ := set $container "image" (printf "%s:%s" $repository ($windows.tag | default (print (.Values.image.tag | default .Chart.AppVersion) "-windows"))) }}
{{- $_ := set $container "command" (list "%CONTAINER_SANDBOX_MOUNT_POINT%/lastcall.exe") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: {{ quote .Release.Namespace }}
  {{- set (include "lastcall.metadata" $context | fromYaml) "name" (print $role.fullName "-win") | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "lastcall.selector" . | nindent 6 }}
      app.kubernetes.io/component: agent
      kubernetes.io/os: windows
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 25%}
  template: {{- toYaml $pod | nindent 4 }}
{{- end }}
