{{/* The release's name, short enough to take a suffix. */}}
{{- define "lastcall.name" -}}
{{- ternary .Release.Name (print .Release.Name "-lastcall") (contains "lastcall" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "lastcall.selector" -}}
app.kubernetes.io/name: lastcall
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "lastcall.labels" -}}
{{ include "lastcall.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The name and labels of a role's objects. It takes {root, role}. */}}
{{- define "lastcall.metadata" -}}
name: {{ .role.fullName }}
labels:
  {{- include "lastcall.labels" .root | nindent 2 }}
  app.kubernetes.io/component: {{ .role.name }}
{{- end -}}

{{/* A released chart names its image in annotations. Their digest does not hold for an image that the values choose. */}}
{{- define "lastcall.image" -}}
{{- $image := .Values.image -}}
{{- $repository := $image.repository | default (index .Chart.Annotations "lastcall.dev/image-repository") -}}
{{- $_ := required "set image.repository to where you pushed the image; `make image IMAGE=REGISTRY/lastcall PUSH=true` builds and pushes it" $repository -}}
{{- $digest := $image.digest -}}
{{- if not (or $image.repository $image.tag $digest) -}}
  {{- $digest = index .Chart.Annotations "lastcall.dev/image-digest" -}}
{{- end -}}
{{- $tagged := printf "%s:%v" $repository ($image.tag | default .Chart.AppVersion) -}}
{{- list $tagged $digest | compact | join "@" | quote -}}
{{- end -}}

{{/* The port of a source's listen setting. It takes {source, default}. */}}
{{- define "lastcall.port" -}}
{{- $port := get .source "listen" | default .default | toString | regexFind ":[0-9]+$" | trimPrefix ":" -}}
{{- $port | required "a source's listen must end in a port, such as :8090, which the chart gives to its Service" -}}
{{- end -}}

{{/* The history's bounds, as JSON. An upgrade with --reuse-values from a release that had none gets the defaults. */}}
{{- define "lastcall.history" -}}
{{- $history := .Values.history | default dict -}}
{{- toJson (dict "limit" (ternary $history.limit 1000 (hasKey $history "limit") | int) "age" ($history.age | default "720h")) -}}
{{- end -}}
