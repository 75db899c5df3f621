# Teaches Argo CD the health of our kinds:
#   kubectl patch configmap argocd-cm --namespace argocd --patch-file deploy/argocd-health.yaml
data:
  resource.customizations.health.bundleext.gke.io_NodeConfig: &health |
    local status = obj.status or {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" and condition.observedGeneration == obj.metadata.generation then
        local health = {status = "Progressing", message = condition.reason .. ": " .. condition.message}
        if condition.status == "True" then
          health.status = "Healthy"
        elseif condition.reason == "Suspended" then
          health.status = "Suspended"
        elseif status.phase == "Failed" then
          health.status = "Degraded"
        end
        for _, other in ipairs(status.conditions) do
          if other.type == "Progressing" and other.status == "False" and condition.status ~= "True" then
            health.status = "Degraded"
          end
        end
        return health
      end
    end
    return {status = "Progressing", message = "waiting for the controller"}
  resource.customizations.health.sfmesh.k8s.io_Application: *health
  resource.customizations.health.exposure.socialweb.computer_Exposure: *health
