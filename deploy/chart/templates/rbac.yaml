{{- range $role := include "lastcall.roles" . | fromJson }}
{{- $context := dict "root" $ "role" $role }}
{{- if $role.values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ quote $.Release.Namespace }}
  {{- set (include "lastcall.metadata" $context | fromYaml) "name" $role.account | toYaml | nindent 2 }}
  {{- with $role.values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{ include "lastcall.grant" (dict "root" $ "role" $role "rules" (include "lastcall.rules" $context)) }}
{{- if eq $role.name "controller" }}
{{ include "lastcall.grant" (dict "root" $ "role" $role "namespace" $.Release.Namespace "rules" (include "lastcall.leaseRules" $role.fullName)) }}
{{- end }}

{{- $namespaces := list }}
{{- range $role.steps }}
{{- if eq .uses "capacity.wait" }}
{{- $namespaces = append $namespaces ((.with).namespace | default $.Release.Namespace) }}
{{- end }}
{{- end }}
{{- range uniq $namespaces }}
{{- if regexMatch "[${]" . }}
{{- fail (printf "the chart grants capacity.wait its rights in one namespace, so write a plain name instead of %q" .) }}
{{- end }}
{{ include "lastcall.grant" (dict "root" $ "role" $role "namespace" . "name" (print $role.fullName "-placeholders") "rules" (include "lastcall.placeholderRules" .)) }}
{{- end }}
{{- end }}
