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
{{- range $namespace, $needs := include "lastcall.needs" $context | fromJson }}
{{- $rules := include "lastcall.rules" $needs | fromJsonArray }}
{{- if $namespace }}
{{ include "lastcall.grant" (dict "root" $ "role" $role "namespace" $namespace "name" (print $role.fullName "-placeholders") "rules" $rules) }}
{{- else }}
{{ include "lastcall.grant" (dict "root" $ "role" $role "rules" (concat $rules $role.values.extraRules)) }}
{{- end }}
{{- end }}
{{- if eq $role.name "controller" }}
{{- /* What does not exist yet cannot be named. */}}
{{- $lease := include "lastcall.rules" ($.Files.Get "permissions.yaml" | fromYaml).lease | fromJsonArray | first }}
{{- $named := merge (dict "verbs" (without $lease.verbs "create") "resourceNames" (list $role.fullName)) $lease }}
{{ include "lastcall.grant" (dict "root" $ "role" $role "namespace" $.Release.Namespace "rules" (list (merge (dict "verbs" (list "create")) $lease) $named)) }}
{{- end }}
{{- end }}
