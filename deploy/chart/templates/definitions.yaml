{{- if .Values.crds }}
{{ .Files.Get "files/crds.yaml" }}
---
{{- end }}
{{ .Files.Get "files/admission.yaml" }}
