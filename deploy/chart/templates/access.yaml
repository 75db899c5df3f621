{{- if .Values.access.enabled }}
# The controllers write its caBundle.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.access.nodeboot.dev
spec:
  group: access.nodeboot.dev
  version: v1alpha1
  groupPriorityMinimum: 100
  versionPriority: 10
  service: {name: nodeboot-access, namespace: {{ .Release.Namespace }}, port: 443}
---
apiVersion: v1
kind: Service
metadata:
  name: nodeboot-access
  namespace: {{ .Release.Namespace }}
spec:
  selector: {{ include "nodeboot.labels" "controller" }}
  ports: [{name: access, port: 443, targetPort: access}]
{{- end }}
