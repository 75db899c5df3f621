{{- define "nodeboot.grant" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects: [{kind: ServiceAccount, name: nodeboot-controller, namespace: {{ (index . 0).Release.Namespace }}}]
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeboot-controller
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeboot-controller
rules:
  - {apiGroups: [sfmesh.k8s.io], resources: [applications], verbs: [get, list, watch, patch]}
  - {apiGroups: [sfmesh.k8s.io], resources: [applications/status, applications/finalizers], verbs: [update]}
  - {apiGroups: [bundleext.gke.io], resources: [nodeconfigs], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [bundleext.gke.io], resources: [nodeconfigs/status, nodeconfigs/finalizers], verbs: [update]}
  - {apiGroups: [exposure.socialweb.computer], resources: [exposures], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [exposure.socialweb.computer], resources: [exposures/status, exposures/finalizers], verbs: [update]}
  - {apiGroups: [nodeboot.dev], resources: [nodeinstances, nodevolumes], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [nodeboot.dev], resources: [nodehosts], verbs: [get, list, watch, update]}
  - {apiGroups: [nodeboot.dev], resources: [nodeoperations], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [nodeboot.dev], resources: [nodenetworks], verbs: [get, list, watch, patch]}
  - {apiGroups: [nodeboot.dev], resources: [nodeinstances/status, nodevolumes/status, nodehosts/status, nodeoperations/status, nodenetworks/status], verbs: [update]}
  # It watches the names of all Secrets and ConfigMaps, and reads those that are referred to.
  - {apiGroups: [""], resources: [namespaces, secrets, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch, create, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [nodes, resourcequotas], verbs: [list, watch]}
  # To tell an uninstall from a delete.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
    resourceNames:
      - applications.sfmesh.k8s.io
      - exposures.exposure.socialweb.computer
      - nodeconfigs.bundleext.gke.io
      - nodehosts.nodeboot.dev
      - nodeinstances.nodeboot.dev
      - nodevolumes.nodeboot.dev
  {{- if .Values.access.enabled }}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list, watch, patch], resourceNames: [v1alpha1.access.nodeboot.dev]}
  {{- end }}
  {{- if .Values.controller.joinEndpoint }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeboot-controller
{{ include "nodeboot.grant" (list . "ClusterRole" "nodeboot-controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeboot-controller
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
  # Its key and its CA.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeboot-controller
  namespace: {{ .Release.Namespace }}
{{ include "nodeboot.grant" (list . "Role" "nodeboot-controller") }}
{{- if .Values.controller.joinEndpoint }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeboot-bootstrap-tokens
  namespace: kube-system
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeboot-bootstrap-tokens
  namespace: kube-system
{{ include "nodeboot.grant" (list . "Role" "nodeboot-bootstrap-tokens") }}
{{- end }}
---
# Bind it in a namespace to let somebody run VMs there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeboot-tenant
rules:
  - {apiGroups: [sfmesh.k8s.io], resources: [applications], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [bundleext.gke.io], resources: [nodeconfigs, nodeconfigs/scale], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [nodeboot.dev], resources: [nodeinstances, nodevolumes], verbs: [get, list, watch, delete]}
  - {apiGroups: [nodeboot.dev], resources: [nodeoperations], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [nodeboot.dev], resources: [nodenetworks], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [access.nodeboot.dev], resources: [nodeinstances/log, nodeinstances/usage, nodeinstances/backups], verbs: [get]}
  - {apiGroups: [access.nodeboot.dev], resources: [nodeinstances/exec, nodeinstances/attach, nodeinstances/portforward], verbs: [get, create]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [services, resourcequotas], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
