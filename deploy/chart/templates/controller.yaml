{{- $labels := include "nodeboot.labels" "controller" -}}
{{- $own := .Values.controller -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodeboot-controller
  namespace: {{ .Release.Namespace }}
  labels: {{ $labels }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
    spec:
      serviceAccountName: nodeboot-controller
      {{- include "nodeboot.pod" . | nindent 6 }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $labels }}
      containers:
        - name: controller
          {{- include "nodeboot.container" . | nindent 10 }}
          args:
            - run
            - --namespace={{ .Release.Namespace }}
            - --metrics-address={{ .Values.listenAddress }}:9090
            {{- if .Values.access.enabled }}
            - --access-address={{ .Values.listenAddress }}:9443
            {{- end }}
            {{- with $own.joinEndpoint }}
            - {{ print "--join-endpoint=" . | quote }}
            {{- end }}
            {{- with $own.applicationImage.url }}
            - {{ print "--application-image=" . | quote }}
            - {{ print "--application-image-hash=" (required "controller.applicationImage needs a hash" $own.applicationImage.hash) | quote }}
            {{- end }}
            {{- range $name, $address := $own.relays }}
            - {{ print "--relay=" $name "=" $address | quote }}
            {{- end }}
            {{- with $own.overlayPool }}
            - {{ print "--overlay-pool=" . | quote }}
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports: [{name: metrics, containerPort: 9090}, {name: access, containerPort: 9443}]
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson $own.resources }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodeboot-controller
  namespace: {{ .Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ $labels }}
---
apiVersion: v1
kind: Service
metadata:
  name: nodeboot-controller
  namespace: {{ .Release.Namespace }}
  labels: {{ $labels }}
spec:
  clusterIP: None
  selector: {{ $labels }}
  ports: [{name: metrics, port: 9090}]
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: nodeboot-controller
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  selector:
    matchLabels: {{ $labels }}
  # A NodeConfig's own namespace must not give way to the controller's.
  endpoints: [{port: metrics, honorLabels: true}]
{{- end }}
