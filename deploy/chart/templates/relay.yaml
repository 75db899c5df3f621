{{- if .Values.relay.enabled }}
{{- $labels := include "nodeboot.labels" "relay" -}}
{{- $own := .Values.relay -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodeboot-relay
  namespace: {{ .Release.Namespace }}
  labels: {{ $labels }}
spec:
  # A caller must reach the very relay that its subscriber has dialled.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
    spec:
      automountServiceAccountToken: false
      {{- include "nodeboot.pod" . | nindent 6 }}
      containers:
        - name: relay
          {{- include "nodeboot.container" . | nindent 10 }}
          args:
            - relay
            - --listen={{ .Values.listenAddress }}:8443
            - {{ print "--domain=" (required "relay.domain is required" $own.domain) | quote }}
            {{- if $own.tlsSecret }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
            {{- range $own.allow }}
            - {{ print "--allow=" . | quote }}
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports: [{name: relay, containerPort: 8443}]
          readinessProbe:
            tcpSocket: {port: relay}
          resources: {{ toJson $own.resources }}
      {{- with $own.tlsSecret }}
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
      volumes: [{name: tls, secret: {secretName: {{ quote . }}}}]
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: nodeboot-relay
  namespace: {{ .Release.Namespace }}
  annotations: {{ toJson $own.service.annotations }}
spec:
  type: {{ $own.service.type }}
  {{- if ne $own.service.type "ClusterIP" }}
  # Keeps callers' addresses, by which the relay limits them.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {{ $labels }}
  ports: [{name: relay, port: {{ if $own.tlsSecret }}443{{ else }}80{{ end }}, targetPort: relay}]
{{- end }}
