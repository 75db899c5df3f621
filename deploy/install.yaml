# The chart with its defaults, and without the CRDs: apply crds.yaml first.
# Written by deploy/generate.
apiVersion: v1
kind: Namespace
metadata:
  name: nodeboot-system
---
# Source: nodeboot/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodeboot-controller
  namespace: nodeboot-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: nodeboot, app.kubernetes.io/component: controller}
---
# Source: nodeboot/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeboot-controller
  namespace: nodeboot-system
---
# Source: nodeboot/templates/rbac.yaml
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
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list, watch, patch], resourceNames: [v1alpha1.access.nodeboot.dev]}
---
# Source: nodeboot/templates/rbac.yaml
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
---
# Source: nodeboot/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeboot-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeboot-controller}
subjects: [{kind: ServiceAccount, name: nodeboot-controller, namespace: nodeboot-system}]
---
# Source: nodeboot/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeboot-controller
  namespace: nodeboot-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
  # Its key and its CA.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
# Source: nodeboot/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeboot-controller
  namespace: nodeboot-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeboot-controller}
subjects: [{kind: ServiceAccount, name: nodeboot-controller, namespace: nodeboot-system}]
---
# Source: nodeboot/templates/access.yaml
apiVersion: v1
kind: Service
metadata:
  name: nodeboot-access
  namespace: nodeboot-system
spec:
  selector: {app.kubernetes.io/name: nodeboot, app.kubernetes.io/component: controller}
  ports: [{name: access, port: 443, targetPort: access}]
---
# Source: nodeboot/templates/controller.yaml
apiVersion: v1
kind: Service
metadata:
  name: nodeboot-controller
  namespace: nodeboot-system
  labels: {app.kubernetes.io/name: nodeboot, app.kubernetes.io/component: controller}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: nodeboot, app.kubernetes.io/component: controller}
  ports: [{name: metrics, port: 9090}]
---
# Source: nodeboot/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodeboot-controller
  namespace: nodeboot-system
  labels: {app.kubernetes.io/name: nodeboot, app.kubernetes.io/component: controller}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: nodeboot, app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodeboot, app.kubernetes.io/component: controller}
    spec:
      serviceAccountName: nodeboot-controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      enableServiceLinks: false
      nodeSelector: {}
      tolerations: []
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: nodeboot, app.kubernetes.io/component: controller}
      containers:
        - name: controller
          image: "nodeboot-controller:0.1.1"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - run
            - --namespace=nodeboot-system
            - --metrics-address=[::]:9090
            - --access-address=[::]:9443
          ports: [{name: metrics, containerPort: 9090}, {name: access, containerPort: 9443}]
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"50m","memory":"64Mi"}}
---
# Source: nodeboot/templates/access.yaml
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
  service: {name: nodeboot-access, namespace: nodeboot-system, port: 443}
---
# Source: nodeboot/templates/definitions.yaml
# Holds each enrolled host to its own objects, which RBAC alone cannot say.
# The chart and `nodeboot-controller enroll` apply it. It stays for as long as hosts' accounts may.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeboot-hosts
  annotations: {helm.sh/resource-policy: keep}
spec:
  failurePolicy: Fail
  # With its defaults written out, or two who apply it server-side would conflict over them.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [nodeboot.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [nodehosts, nodehosts/status, nodeinstances/status]
        scope: "*"
  matchConditions:
    - name: is-a-host
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:nodeboot-host[.]')
  variables:
    - name: host
      expression: request.userInfo.username.split(':')[3].substring(size('nodeboot-host.'))
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"
  validations:
    - expression: "(object.kind == 'NodeHost' ? object.metadata.name : oldObject.spec.host) == variables.host"
      messageExpression: "'host ' + variables.host + ' may write only its own objects'"
      reason: Forbidden
    - expression: "oldObject == null ? object.spec.all(field, field == 'availability') : object.spec == oldObject.spec"
      message: a host may not write a spec
      reason: Forbidden
    - expression: >-
        object.metadata.?finalizers.orValue([]) == (oldObject == null ? [] : oldObject.metadata.?finalizers.orValue([]))
        && object.metadata.?ownerReferences.orValue([]) == (oldObject == null ? [] : oldObject.metadata.?ownerReferences.orValue([]))
      message: a host may not change finalizers or owners
      reason: Forbidden
    - expression: >-
        [variables.labels, variables.oldLabels].all(labels, labels.all(key,
          !key.startsWith('restricted.nodeboot.dev/') || variables.labels[?key] == variables.oldLabels[?key]))
      message: a host may not change labels under restricted.nodeboot.dev/
      reason: Forbidden
---
# Source: nodeboot/templates/definitions.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeboot-hosts
  annotations: {helm.sh/resource-policy: keep}
spec:
  policyName: nodeboot-hosts
  validationActions: [Deny]
