{{- $placeholders := false }}
{{- range include "lastcall.roles" . | fromJson }}
{{- range .steps }}
{{- $placeholders = or $placeholders (and (eq .uses "capacity.wait") (eq ((.with).priorityClass | default "lastcall-placeholder") "lastcall-placeholder")) }}
{{- end }}
{{- end }}
{{- if $placeholders }}
{{- /* The name is the action's default, so another release may have made it already. */}}
{{- $existing := lookup "scheduling.k8s.io/v1" "PriorityClass" "" "lastcall-placeholder" }}
{{- $owner := dig "metadata" "annotations" dict $existing }}
{{- if or (not $existing) (and (eq (get $owner "meta.helm.sh/release-name") .Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") .Release.Namespace)) }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: lastcall-placeholder
  labels: {{- include "lastcall.labels" . | nindent 4 }}
description: Placeholder pods of lastcall's capacity.wait, which any workload preempts.
value: -5
preemptionPolicy: Never
{{- end }}
{{- end }}
{{- if and (has .Values.preset (list "auto" "gke")) (ne .Release.Namespace "kube-system") }}
---
# GKE admits pods of system priority only to a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ include "lastcall.name" . }}-system-priority
  labels: {{- include "lastcall.labels" . | nindent 4 }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
