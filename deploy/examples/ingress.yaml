# The service of web.yaml, reached through a relay by callers with a token, and by nobody else.
#
# Put in your relay, and the DID that `nodeboot did new --key caller.pem` prints. A caller then sends
#   Authorization: Bearer $(nodeboot did token --key caller.pem --audience AUDIENCE)
# to the Exposure's status.address, where AUDIENCE is its status.audience.
apiVersion: exposure.socialweb.computer/v1alpha1
kind: Exposure
metadata:
  name: public-web
spec:
  serviceRef: default/web/http
  mode: ingress
  ingressAddress: relay.example.com
  auth:
    required: true
    allowedDIDs: [did:web:caller.example.com]
