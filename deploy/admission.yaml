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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeboot-hosts
  annotations: {helm.sh/resource-policy: keep}
spec:
  policyName: nodeboot-hosts
  validationActions: [Deny]
