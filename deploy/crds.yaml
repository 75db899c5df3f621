apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: nodeconfigs.bundleext.gke.io
spec:
  group: bundleext.gke.io
  names:
    categories:
    - nodeboot
    kind: NodeConfig
    plural: nodeconfigs
    singular: nodeconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Updated
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[?(@.type=="Serving")].status
      name: Serving
      type: string
    - jsonPath: .status.services[0].address
      name: Address
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.prewarm.ready
      name: Prewarmed
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An OS image, an init file and its variables, run as one or more VMs.
        properties:
          envVars:
            description: Variables for the init file. They also stand in the guest's /etc/nodeboot/env.
            items:
              properties:
                name:
                  maxLength: 128
                  pattern: ^[ -<>-~]+$
                  type: string
                value:
                  nullable: true
                  type: string
                valueFrom:
                  nullable: true
                  properties:
                    configMapKeyRef:
                      nullable: true
                      properties:
                        key:
                          type: string
                        name:
                          type: string
                        optional:
                          description: Does without it when the object or its key is missing.
                          type: boolean
                      required:
                      - key
                      - name
                      type: object
                    secretKeyRef:
                      nullable: true
                      properties:
                        key:
                          type: string
                        name:
                          type: string
                        optional:
                          description: Does without it when the object or its key is missing.
                          type: boolean
                      required:
                      - key
                      - name
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: give one of secretKeyRef and configMapKeyRef
                    rule: has(self.secretKeyRef) != has(self.configMapKeyRef)
              required:
              - name
              type: object
              x-kubernetes-validations:
              - message: give value or valueFrom, not both
                rule: "!(has(self.value) && has(self.valueFrom))"
              - messageExpression: self.name + ' is not a variable name to a shell'
                rule: self.name.matches('^[A-Za-z_][A-Za-z0-9_]*$')
              - messageExpression: self.name + ' is kept by nodeboot or by the shell'
                rule: "!self.name.matches('^(NODEBOOT_.*|BASHOPTS|BASH_VERSINFO|EUID|OPTIND|PPID|SHELLOPTS|UID)$')"
            maxItems: 1024
            type: array
            x-kubernetes-list-map-keys:
            - name
            x-kubernetes-list-type: map
          externalInitFile:
            description: An init file to fetch, in place of `initFile`.
            nullable: true
            properties:
              hash:
                description: "The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL."
                maxLength: 4096
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    give hex (SHA-256 or SHA-512), sha256:HEX, sha512:HEX, or the URL or path of a
                    checksum file
                  rule: "self.matches(r'(?i)^\\s*((sha256\\s*:\\s*)?[0-9a-f]{64}|(sha512\\s*:\\s*)?[0-9a-f]{128}|[^: ]*(\\.|sum)[^: ]*|.*/.*)?\\s*$')"
              member:
                description: "The path of the disk to take from an archive that holds several. Default: its boot disk."
                maxLength: 1024
                minLength: 1
                nullable: true
                type: string
              secretRef:
                description: A Secret with credentials for the URL.
                nullable: true
                properties:
                  name:
                    description: A Secret in the NodeConfig's namespace.
                    type: string
                required:
                - name
                type: object
              signature:
                description: Demands an OpenPGP signature on the checksum file or on the file itself.
                nullable: true
                properties:
                  keys:
                    description: The public keys to trust, ASCII-armoured.
                    maxLength: 524288
                    minLength: 1
                    type: string
                  url:
                    description: A detached signature. Leave it out when the checksum file is clear-signed.
                    maxLength: 4096
                    nullable: true
                    type: string
                required:
                - keys
                type: object
              url:
                description: An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
                maxLength: 4096
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: the scheme is not supported; use https, http, file, gs, s3, oci or docker
                  rule: "!self.matches('^[^/]*://') || self.matches('^ *(?i:https?|file|gs|s3|oci|docker)://')"
            required:
            - url
            type: object
          initFile:
            description: >-
              A script, cloud-config, MIME user-data or Ignition config, as plain text or
              base64.
            maxLength: 262144
            nullable: true
            type: string
          osImage:
            description: The disk image that the VMs boot.
            nullable: true
            properties:
              hash:
                description: "The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL."
                maxLength: 4096
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    give hex (SHA-256 or SHA-512), sha256:HEX, sha512:HEX, or the URL or path of a
                    checksum file
                  rule: "self.matches(r'(?i)^\\s*((sha256\\s*:\\s*)?[0-9a-f]{64}|(sha512\\s*:\\s*)?[0-9a-f]{128}|[^: ]*(\\.|sum)[^: ]*|.*/.*)?\\s*$')"
              member:
                description: "The path of the disk to take from an archive that holds several. Default: its boot disk."
                maxLength: 1024
                minLength: 1
                nullable: true
                type: string
              secretRef:
                description: A Secret with credentials for the URL.
                nullable: true
                properties:
                  name:
                    description: A Secret in the NodeConfig's namespace.
                    type: string
                required:
                - name
                type: object
              signature:
                description: Demands an OpenPGP signature on the checksum file or on the file itself.
                nullable: true
                properties:
                  keys:
                    description: The public keys to trust, ASCII-armoured.
                    maxLength: 524288
                    minLength: 1
                    type: string
                  url:
                    description: A detached signature. Leave it out when the checksum file is clear-signed.
                    maxLength: 4096
                    nullable: true
                    type: string
                required:
                - keys
                type: object
              url:
                description: An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
                maxLength: 4096
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: the scheme is not supported; use https, http, file, gs, s3, oci or docker
                  rule: "!self.matches('^[^/]*://') || self.matches('^ *(?i:https?|file|gs|s3|oci|docker)://')"
            required:
            - url
            type: object
          spec:
            default: {}
            properties:
              architecture:
                description: "What the image is built for. Default: that of the other replicas' hosts, or any."
                enum:
                - amd64
                - arm64
                - null
                nullable: true
                type: string
              backup:
                description: Where the volumes are backed up to, and how often.
                nullable: true
                properties:
                  every:
                    description: "How often to back each instance up; 1m at least. Default: only on demand."
                    maxLength: 24
                    nullable: true
                    pattern: ^([0-9]+(ms|s|m|h|d))+$
                    type: string
                  keep:
                    description: "How many of each instance's backups to keep. Default: all."
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  repository:
                    description: "A restic repository: s3://BUCKET/PATH, or a folder on each host. It is created if it is absent."
                    maxLength: 1024
                    minLength: 1
                    type: string
                  secretRef:
                    description: A Secret with the repository's `password`, and any credentials for S3.
                    properties:
                      name:
                        description: A Secret in the NodeConfig's namespace.
                        type: string
                    required:
                    - name
                    type: object
                required:
                - repository
                - secretRef
                type: object
              bake:
                description: Changes the OS image once, in a throwaway VM. Every replica boots the result.
                nullable: true
                properties:
                  script:
                    description: Runs as root, with no variables. With no `#!` line, under `/bin/sh -e`.
                    maxLength: 131072
                    minLength: 1
                    type: string
                  timeout:
                    description: "How long its VM may take to boot and run it. Default: 30m."
                    maxLength: 24
                    nullable: true
                    pattern: ^([0-9]+(ms|s|m|h|d))+$
                    type: string
                required:
                - script
                type: object
              containers:
                description: Container images to run in each VM, in place of an init file.
                items:
                  properties:
                    command:
                      description: Run in place of the image's Entrypoint and Cmd.
                      items:
                        type: string
                      type: array
                    env:
                      description: Added to the image's Env and to the NodeConfig's envVars.
                      items:
                        properties:
                          name:
                            maxLength: 128
                            pattern: ^[ -<>-~]+$
                            type: string
                          value:
                            nullable: true
                            type: string
                          valueFrom:
                            nullable: true
                            properties:
                              configMapKeyRef:
                                nullable: true
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    description: Does without it when the object or its key is missing.
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                nullable: true
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    description: Does without it when the object or its key is missing.
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                      maxItems: 1024
                      type: array
                    image:
                      description: As Docker names it, such as nginx:1.27 or registry:5000/a/b@sha256:HEX.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    name:
                      pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$
                      type: string
                    secretRef:
                      description: A Secret with the registry's login.
                      nullable: true
                      properties:
                        name:
                          description: A Secret in the NodeConfig's namespace.
                          type: string
                      required:
                      - name
                      type: object
                    volumeMounts:
                      description: Which of the NodeConfig's volumes it sees, and where.
                      items:
                        properties:
                          mountPath:
                            description: An absolute path in the container.
                            maxLength: 1024
                            type: string
                          name:
                            description: The volume's name. An empty volume is formatted.
                            maxLength: 20
                            type: string
                          readOnly:
                            type: boolean
                        required:
                        - mountPath
                        - name
                        type: object
                      maxItems: 16
                      type: array
                  required:
                  - image
                  - name
                  type: object
                maxItems: 16
                type: array
              cpuModel:
                description: |-
                  The CPU that guests see, as libvirt names it, so that they can move live between unlike hosts.
                  Default: their host's own.
                nullable: true
                pattern: ^[A-Za-z0-9_.-]{1,63}$
                type: string
              cpus:
                description: "Virtual CPUs for each VM. Default: 1."
                format: int32
                maximum: 1024.0
                minimum: 1.0
                type: integer
              deletionPolicy:
                description: "Orphan: deleting the NodeConfig leaves its VMs running. Default: Delete."
                enum:
                - Delete
                - Orphan
                type: string
              devices:
                description: One of the host's PCI devices for each entry.
                items:
                  properties:
                    name:
                      description: As hosts' daemons have it in `--device NAME=ADDRESS`.
                      pattern: ^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
              disk:
                description: "The root disk, which is thin. Default: the larger of 10Gi and the image."
                maxLength: 24
                nullable: true
                pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                type: string
              firmware:
                description: "uefi-secure boots only what Microsoft's keys, or the host's distribution's, vouch for. Default: bios."
                enum:
                - bios
                - uefi
                - uefi-secure
                type: string
              hostSelector:
                description: The NodeHosts that may run the VMs.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              initFormat:
                description: |-
                  Script: the init file always runs under /bin/sh. Raw: it is the user-data, untouched, with no
                  variables and no report. Default: Auto, which goes by its first line. Bake is set by nodeboot.
                enum:
                - Auto
                - Script
                - Raw
                - Bake
                type: string
              initFrom:
                description: The init file, from a ConfigMap or a Secret, in place of `initFile`.
                nullable: true
                properties:
                  configMapKeyRef:
                    nullable: true
                    properties:
                      key:
                        type: string
                      name:
                        type: string
                      optional:
                        description: Does without it when the object or its key is missing.
                        type: boolean
                    required:
                    - key
                    - name
                    type: object
                  secretKeyRef:
                    nullable: true
                    properties:
                      key:
                        type: string
                      name:
                        type: string
                      optional:
                        description: Does without it when the object or its key is missing.
                        type: boolean
                    required:
                    - key
                    - name
                    type: object
                type: object
                x-kubernetes-validations:
                - message: give one of secretKeyRef and configMapKeyRef
                  rule: has(self.secretKeyRef) != has(self.configMapKeyRef)
              initTimeout:
                description: "How long the guest has to report its init's result. Default: 15m."
                maxLength: 24
                nullable: true
                pattern: ^([0-9]+(ms|s|m|h|d))+$
                type: string
              joinCluster:
                description: Gives each VM what it needs to become a Node of this cluster.
                nullable: true
                properties:
                  labels:
                    additionalProperties:
                      type: string
                    description: Put on each Node once it has registered.
                    type: object
                  taints:
                    description: For the kubelet to register with. The controller adds any that it left out.
                    items:
                      properties:
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          pattern: ^([a-z0-9.-]{1,253}/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$
                          type: string
                        value:
                          pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)?$
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    type: array
                type: object
              memory:
                description: "Memory for each VM. Default: 1Gi."
                maxLength: 24
                nullable: true
                pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                type: string
                x-kubernetes-validations:
                - message: the least is 32Mi
                  rule: "!quantity(self).isLessThan(quantity('32Mi'))"
              networks:
                description: "One interface for each entry. Default: libvirt's network `default`."
                items:
                  properties:
                    addressPrefix:
                      description: >-
                        Where the libvirt network is absent, create it with these IPv4 addresses, NAT
                        and DHCP.
                      format: cidr
                      nullable: true
                      type: string
                    addresses:
                      description: "Static addresses with their prefix length, one for each replica. Default: DHCP."
                      items:
                        format: cidr
                        type: string
                      type: array
                      x-kubernetes-list-type: set
                    bridge:
                      description: A bridge on the host.
                      nullable: true
                      pattern: ^[A-Za-z0-9_.-]{1,15}$
                      type: string
                    gateway:
                      maxLength: 45
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: not an IP address
                        rule: isIP(self)
                    macs:
                      description: "One for each replica. Default: derived from the instance's identity."
                      items:
                        maxLength: 17
                        pattern: ^[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){5}$
                        type: string
                      type: array
                      x-kubernetes-list-type: set
                    mtu:
                      format: int32
                      maximum: 65535.0
                      minimum: 576.0
                      nullable: true
                      type: integer
                    nameservers:
                      items:
                        maxLength: 45
                        type: string
                        x-kubernetes-validations:
                        - message: not an IP address
                          rule: isIP(self)
                      maxItems: 8
                      type: array
                    network:
                      description: A libvirt network.
                      nullable: true
                      pattern: ^[A-Za-z0-9_.-]{1,64}$
                      type: string
                    nodeNetwork:
                      description: >-
                        A NodeNetwork of the namespace. Of the other fields, only `addresses` goes with
                        it.
                      nullable: true
                      pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                      type: string
                    searchDomains:
                      items:
                        pattern: ^[a-z0-9.-]{1,253}$
                        type: string
                      maxItems: 32
                      type: array
                  type: object
                  x-kubernetes-validations:
                  - message: give one of network, bridge and nodeNetwork
                    rule: "[has(self.network), has(self.bridge), has(self.nodeNetwork)].exists_one(given, given)"
                  - message: a gateway needs addresses
                    rule: "!has(self.gateway) || has(self.addresses)"
                maxItems: 8
                nullable: true
                type: array
              onDrain:
                description: "How VMs leave a Drained host: moved with their disks, or made anew. Default: Move with volumes, else Replace."
                enum:
                - Move
                - Replace
                - null
                nullable: true
                type: string
              onHostLoss:
                description: "Replace: the instances of a host that stays silent are made anew elsewhere. Default: Wait."
                enum:
                - Wait
                - Replace
                type: string
              peers:
                description: The names by which the containers reach other NodeConfigs' replicas.
                items:
                  description: Lets a NodeConfig's containers reach another's replicas by a name.
                  properties:
                    name:
                      pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$
                      type: string
                    nodeConfig:
                      description: In the same namespace.
                      type: string
                  required:
                  - name
                  - nodeConfig
                  type: object
                maxItems: 64
                type: array
              placementGroup:
                description: A namespace's NodeConfigs that give one name here have their VMs on one host.
                maxLength: 253
                type: string
              prewarm:
                description: "Caches the image on every host that matches. Default: false."
                type: boolean
              replicas:
                default: 1
                description: How many VMs to run.
                format: int32
                maximum: 10000.0
                minimum: 0.0
                type: integer
              services:
                description: Ports of the guest to publish. Each gets an Exposure.
                items:
                  properties:
                    expose:
                      description: "The Exposure's spec, without `serviceRef`. Default: local mode."
                      properties:
                        auth:
                          properties:
                            allowedDIDs:
                              description: Who may call. `*` is any proven DID.
                              items:
                                type: string
                              type: array
                            required:
                              nullable: true
                              type: boolean
                          type: object
                        floatingAddress:
                          description: |-
                            In local mode, an unused IPv4 address on the hosts' network. One host holds it at a time, and
                            spreads callers over all replicas.
                          format: ipv4
                          nullable: true
                          type: string
                        hostname:
                          description: The host name served.
                          type: string
                        ingressAddress:
                          description: The relay's HOST[:PORT].
                          type: string
                        ingressDial:
                          description: The address that is really dialled for the relay.
                          type: string
                        ingressRef:
                          description: A relay named in the controller's settings.
                          type: string
                        mode:
                          default: local
                          description: "local: listen on each host that has a Ready replica. ingress: dial out to a relay."
                          enum:
                          - local
                          - ingress
                          type: string
                        path:
                          description: The path prefix served.
                          type: string
                        port:
                          description: "The port to listen on in local mode. Default: one is leased, and kept."
                          format: int32
                          maximum: 65535.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        publicHost:
                          description: "The public URL's base domain. Default: the relay's host."
                          type: string
                        publishNotReadyAddresses:
                          description: Also serves replicas that run and are not Ready, such as one whose init failed.
                          type: boolean
                        suspend:
                          description: Stops serving.
                          type: boolean
                        tls:
                          properties:
                            caBundle:
                              description: PEM of the CAs whose client certificates count as authenticated.
                              type: string
                            certRef:
                              description: "A TLS Secret, as NAMESPACE/NAME, or as NAME in the service's namespace. Default: our own CA."
                              type: string
                            enabled:
                              type: boolean
                            hostnames:
                              description: The names in the certificate, when no `certRef` is given.
                              items:
                                type: string
                              type: array
                          type: object
                      type: object
                    name:
                      pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                      type: string
                    port:
                      description: The port in the guest.
                      format: int32
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    probe:
                      description: "How its host checks that it is alive. Default: a TCP connection."
                      properties:
                        every:
                          description: "At least 1s. Default: 10s, and as often as 1s for a service that is new or has just failed."
                          maxLength: 24
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        failures:
                          description: "How many must fail in a row before the service counts as down. Default: 3."
                          format: int32
                          maximum: 100.0
                          minimum: 1.0
                          type: integer
                        path:
                          description: "An HTTP GET of this path must give a status from 200 to 399. Default: a TCP connection."
                          maxLength: 256
                          nullable: true
                          pattern: ^/[!-~]*$
                          type: string
                      type: object
                    protocol:
                      description: "Default: http."
                      enum:
                      - http
                      - tcp
                      type: string
                  required:
                  - name
                  - port
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              spread:
                description: "Required: never two replicas on one host. Default: Preferred."
                enum:
                - Preferred
                - Required
                type: string
              sshAuthorizedKeys:
                description: Keys for root and for the image's default user.
                items:
                  maxLength: 16384
                  pattern: ^[^\r\n]+\s*$
                  type: string
                maxItems: 1024
                type: array
              stopTimeout:
                description: "How long the guest has to shut down before it is cut off. Default: 2m."
                maxLength: 24
                nullable: true
                pattern: ^([0-9]+(ms|s|m|h|d))+$
                type: string
              tpm:
                description: >-
                  Gives each VM an emulated TPM 2.0. Like its root disk, it is lost when the VM
                  is replaced.
                type: boolean
              update:
                properties:
                  maxUnavailable:
                    description: "How many instances may be down at once. Default: 1."
                    format: int32
                    minimum: 1.0
                    type: integer
                  minReady:
                    description: "How long an instance must serve before the next one goes. Default: 0s."
                    maxLength: 24
                    pattern: ^([0-9]+(ms|s|m|h|d))+$
                    type: string
                  onSecretChange:
                    description: "What a changed Secret or ConfigMap value does to running VMs. Default: Ignore."
                    enum:
                    - Ignore
                    - Replace
                    type: string
                  partition:
                    description: "Only ordinals from here up are updated. Default: 0."
                    format: int32
                    minimum: 0.0
                    type: integer
                  strategy:
                    description: "OnDelete: a VM changes only when its instance is deleted. Default: Rolling."
                    enum:
                    - Rolling
                    - OnDelete
                    type: string
                type: object
              volumes:
                description: >-
                  Disks that outlive the root disk, under /dev/disk/by-id/virtio-NAME in the
                  guest.
                items:
                  properties:
                    name:
                      description: At most 20 characters, the length of a virtio serial number.
                      pattern: ^[a-z0-9]([a-z0-9-]{0,18}[a-z0-9])?$
                      type: string
                    onForeignData:
                      description: |-
                        What to do when the volume is new here, and a host has one of its name from another
                        standalone host or cluster. Adopt: take that over. Ignore: start empty. Default: Refuse.
                      enum:
                      - Refuse
                      - Adopt
                      - Ignore
                      type: string
                    pool:
                      description: "A folder that the host's daemon names with `--pool`. Default: the data folder."
                      maxLength: 253
                      nullable: true
                      type: string
                    reclaim:
                      description: "Delete: the data goes with the NodeConfig or the replica. Default: Retain."
                      enum:
                      - Retain
                      - Delete
                      type: string
                    restore:
                      description: "`latest`, or a backup's id: fills the volume from `backup` when it is first made."
                      maxLength: 64
                      nullable: true
                      pattern: ^(latest|[0-9a-fA-F]{8,64})$
                      type: string
                    size:
                      maxLength: 24
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                      type: string
                      x-kubernetes-validations:
                      - message: the least is 1Mi
                        rule: "!quantity(self).isLessThan(quantity('1Mi'))"
                  required:
                  - name
                  - size
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
            x-kubernetes-validations:
            - message: addresses and macs need one entry for each replica
              rule: "!has(self.networks) || self.networks.all(n, (!has(n.addresses) || size(n.addresses) >= self.replicas) && (!has(n.macs) || size(n.macs) >= self.replicas))"
            - message: "onHostLoss: Replace is unfenced, so it cannot go with volumes or static addresses"
              rule: "!has(self.onHostLoss) || self.onHostLoss != 'Replace' || (!has(self.volumes) || size(self.volumes) == 0) && (!has(self.networks) || self.networks.all(n, !has(n.addresses) || size(n.addresses) == 0))"
          status:
            nullable: true
            properties:
              bakes:
                description: What `spec.bake` has given, for its current inputs and the ones before.
                items:
                  properties:
                    digest:
                      description: Absent until it has been baked.
                      nullable: true
                      pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                      type: string
                    inputs:
                      description: A digest of the OS image and the script.
                      type: string
                    lost:
                      description: The last image of these inputs that no host had any more.
                      nullable: true
                      pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                      type: string
                  required:
                  - inputs
                  type: object
                type: array
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              pins:
                description: >-
                  The digests that URLs resolved to, for the current revision and the one before
                  it.
                items:
                  properties:
                    containers:
                      items:
                        pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                        type: string
                      type: array
                    image:
                      pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                      type: string
                    initFile:
                      nullable: true
                      pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                      type: string
                    template:
                      description: The revision, leaving out each instance's own networks.
                      type: string
                  required:
                  - image
                  - template
                  type: object
                type: array
              prewarm:
                description: How far all matching hosts are.
                nullable: true
                properties:
                  failure:
                    description: Why the first host that failed did so.
                    nullable: true
                    properties:
                      message:
                        type: string
                      reason:
                        type: string
                    required:
                    - message
                    - reason
                    type: object
                  hosts:
                    format: int32
                    type: integer
                  progress:
                    description: Of the downloads that are under way, together.
                    nullable: true
                    properties:
                      bytes:
                        format: int64
                        type: integer
                      total:
                        format: int64
                        nullable: true
                        type: integer
                    required:
                    - bytes
                    type: object
                  ready:
                    format: int32
                    type: integer
                required:
                - hosts
                - ready
                type: object
              readyReplicas:
                default: 0
                format: int32
                type: integer
              replicas:
                default: 0
                format: int32
                type: integer
              selector:
                description: Selects this NodeConfig's instances.
                type: string
              services:
                description: Where its services are reached, as their Exposures say.
                items:
                  properties:
                    address:
                      description: SCHEME://HOST:PORT[PATH]
                      type: string
                    audience:
                      description: What callers' tokens must name as their audience.
                      type: string
                    name:
                      type: string
                    service:
                      description: NAME.NAMESPACE.svc:PORT, at which pods reach it.
                      type: string
                  required:
                  - name
                  type: object
                type: array
              updatedReplicas:
                default: 0
                format: int32
                type: integer
            type: object
        title: NodeConfig
        type: object
        x-kubernetes-validations:
        - message: osImage is required
          rule: has(self.osImage)
        - message: give initFile or externalInitFile, not both
          rule: "!(has(self.initFile) && has(self.externalInitFile))"
        - message: give spec.initFrom in place of initFile or externalInitFile
          rule: "!(has(self.spec) && has(self.spec.initFrom) && (has(self.initFile) || has(self.externalInitFile)))"
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: nodeinstances.nodeboot.dev
spec:
  group: nodeboot.dev
  names:
    categories:
    - nodeboot
    kind: NodeInstance
    plural: nodeinstances
    singular: nodeinstance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .spec.host
      name: Host
      type: string
    - jsonPath: .status.addresses[0]
      name: Address
      type: string
    - jsonPath: .status.restartCount
      name: Restarts
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.vm.revision
      name: Revision
      priority: 1
      type: string
    - jsonPath: .spec.vm.join.node
      name: Node
      priority: 1
      type: string
    - jsonPath: .status.lastBackup.time
      name: Backup
      priority: 1
      type: date
    - jsonPath: .spec.movingTo
      name: Moving to
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One VM of a NodeConfig. Deleting it makes it anew.
        properties:
          spec:
            properties:
              backup:
                description: A NodeConfig's `backup`, as an instance's host is told of it.
                nullable: true
                properties:
                  keep:
                    format: int32
                    nullable: true
                    type: integer
                  repository:
                    type: string
                  sealed:
                    description: The Secret's keys and values.
                    properties:
                      ciphertext:
                        type: string
                      credentials:
                        description: A salted digest of the credentials.
                        type: string
                      recipient:
                        description: The start of a digest of the host's public key.
                        type: string
                      values:
                        description: A salted digest of the variables that came from Secrets and ConfigMaps.
                        type: string
                    required:
                    - ciphertext
                    - recipient
                    type: object
                required:
                - repository
                - sealed
                type: object
              config:
                description: The NodeConfig's name.
                type: string
              host:
                default: ""
                description: The NodeHost that runs it. Empty until it is placed.
                type: string
              incarnation:
                description: Rises with each replacement.
                format: int64
                type: integer
              initTimeout:
                maxLength: 24
                pattern: ^([0-9]+(ms|s|m|h|d))+$
                type: string
              move:
                description: Nothing else is done to it while this is set.
                nullable: true
                properties:
                  from:
                    type: string
                  id:
                    description: The UID of its NodeOperation.
                    type: string
                  isReverted:
                    description: The VM was sent, and will never be started there. The source is to run it again.
                    type: boolean
                  mode:
                    enum:
                    - Auto
                    - Live
                    - Cold
                    type: string
                  recipient:
                    description: What the VM's secrets are to be sealed to.
                    type: string
                  to:
                    properties:
                      address:
                        type: string
                      fetching:
                        description: It had only been told to fetch the image, and may not have begun.
                        type: boolean
                      host:
                        type: string
                      key:
                        description: The public key that it must prove.
                        type: string
                    required:
                    - address
                    - host
                    - key
                    type: object
                  whyCold:
                    description: Why it cannot be live, though that was allowed.
                    type: string
                required:
                - from
                - id
                - mode
                - recipient
                - to
                type: object
              movingTo:
                description: >-
                  The host that it is to move to, or to be made anew on, where its room is
                  reserved.
                nullable: true
                type: string
              next:
                description: The VM that will replace it. The host only fetches and checks it.
                nullable: true
                properties:
                  containers:
                    items:
                      description: A container as its host is told of it. Its command and variables are sealed.
                      properties:
                        image:
                          description: A file to fetch, held to the bytes that its revision first resolved to.
                          properties:
                            digest:
                              nullable: true
                              pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                              type: string
                            from:
                              description: A file to fetch, and how to check it.
                              properties:
                                hash:
                                  description: "The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL."
                                  maxLength: 4096
                                  nullable: true
                                  type: string
                                member:
                                  description: "The path of the disk to take from an archive that holds several. Default: its boot disk."
                                  maxLength: 1024
                                  minLength: 1
                                  nullable: true
                                  type: string
                                secretRef:
                                  description: A Secret with credentials for the URL.
                                  nullable: true
                                  properties:
                                    name:
                                      description: A Secret in the NodeConfig's namespace.
                                      type: string
                                  required:
                                  - name
                                  type: object
                                signature:
                                  description: Demands an OpenPGP signature on the checksum file or on the file itself.
                                  nullable: true
                                  properties:
                                    keys:
                                      description: The public keys to trust, ASCII-armoured.
                                      maxLength: 524288
                                      minLength: 1
                                      type: string
                                    url:
                                      description: A detached signature. Leave it out when the checksum file is clear-signed.
                                      maxLength: 4096
                                      nullable: true
                                      type: string
                                  required:
                                  - keys
                                  type: object
                                url:
                                  description: An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
                                  maxLength: 4096
                                  minLength: 1
                                  type: string
                              required:
                              - url
                              type: object
                          required:
                          - from
                          type: object
                        name:
                          type: string
                        volumeMounts:
                          items:
                            properties:
                              mountPath:
                                description: An absolute path in the container.
                                maxLength: 1024
                                type: string
                              name:
                                description: The volume's name. An empty volume is formatted.
                                maxLength: 20
                                type: string
                              readOnly:
                                type: boolean
                            required:
                            - mountPath
                            - name
                            type: object
                          type: array
                      required:
                      - image
                      - name
                      type: object
                    type: array
                  firmware:
                    enum:
                    - bios
                    - uefi
                    - uefi-secure
                    type: string
                  image:
                    description: A file to fetch, held to the bytes that its revision first resolved to.
                    properties:
                      digest:
                        nullable: true
                        pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                        type: string
                      from:
                        description: A file to fetch, and how to check it.
                        properties:
                          hash:
                            description: "The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL."
                            maxLength: 4096
                            nullable: true
                            type: string
                          member:
                            description: "The path of the disk to take from an archive that holds several. Default: its boot disk."
                            maxLength: 1024
                            minLength: 1
                            nullable: true
                            type: string
                          secretRef:
                            description: A Secret with credentials for the URL.
                            nullable: true
                            properties:
                              name:
                                description: A Secret in the NodeConfig's namespace.
                                type: string
                            required:
                            - name
                            type: object
                          signature:
                            description: Demands an OpenPGP signature on the checksum file or on the file itself.
                            nullable: true
                            properties:
                              keys:
                                description: The public keys to trust, ASCII-armoured.
                                maxLength: 524288
                                minLength: 1
                                type: string
                              url:
                                description: A detached signature. Leave it out when the checksum file is clear-signed.
                                maxLength: 4096
                                nullable: true
                                type: string
                            required:
                            - keys
                            type: object
                          url:
                            description: An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
                            maxLength: 4096
                            minLength: 1
                            type: string
                        required:
                        - url
                        type: object
                    required:
                    - from
                    type: object
                  initFile:
                    description: A file to fetch, held to the bytes that its revision first resolved to.
                    nullable: true
                    properties:
                      digest:
                        nullable: true
                        pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                        type: string
                      from:
                        description: A file to fetch, and how to check it.
                        properties:
                          hash:
                            description: "The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL."
                            maxLength: 4096
                            nullable: true
                            type: string
                          member:
                            description: "The path of the disk to take from an archive that holds several. Default: its boot disk."
                            maxLength: 1024
                            minLength: 1
                            nullable: true
                            type: string
                          secretRef:
                            description: A Secret with credentials for the URL.
                            nullable: true
                            properties:
                              name:
                                description: A Secret in the NodeConfig's namespace.
                                type: string
                            required:
                            - name
                            type: object
                          signature:
                            description: Demands an OpenPGP signature on the checksum file or on the file itself.
                            nullable: true
                            properties:
                              keys:
                                description: The public keys to trust, ASCII-armoured.
                                maxLength: 524288
                                minLength: 1
                                type: string
                              url:
                                description: A detached signature. Leave it out when the checksum file is clear-signed.
                                maxLength: 4096
                                nullable: true
                                type: string
                            required:
                            - keys
                            type: object
                          url:
                            description: An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
                            maxLength: 4096
                            minLength: 1
                            type: string
                        required:
                        - url
                        type: object
                    required:
                    - from
                    type: object
                  initFormat:
                    enum:
                    - Auto
                    - Script
                    - Raw
                    - Bake
                    type: string
                  interfaces:
                    items:
                      properties:
                        address:
                          nullable: true
                          type: string
                        bridged:
                          type: boolean
                        gateway:
                          nullable: true
                          type: string
                        lease:
                          description: Present on a NodeNetwork. It is no part of the revision.
                          nullable: true
                          properties:
                            address:
                              description: With the length of the network's prefix.
                              type: string
                            bridge:
                              description: Absent on an overlay.
                              nullable: true
                              type: string
                            network:
                              type: string
                            vlan:
                              format: int32
                              nullable: true
                              type: integer
                          required:
                          - address
                          - network
                          type: object
                        link:
                          description: The name of a libvirt network, a bridge or a NodeNetwork.
                          type: string
                        mac:
                          maxLength: 17
                          nullable: true
                          pattern: ^[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){5}$
                          type: string
                        mtu:
                          format: int32
                          nullable: true
                          type: integer
                        nameservers:
                          items:
                            type: string
                          type: array
                        nodeNetwork:
                          type: boolean
                        prefix:
                          description: The libvirt network is created with these addresses, if it is absent.
                          nullable: true
                          type: string
                        searchDomains:
                          items:
                            type: string
                          type: array
                      required:
                      - link
                      type: object
                    type: array
                  join:
                    description: One VM's part in it.
                    nullable: true
                    properties:
                      node:
                        description: The name that its Node must register under.
                        type: string
                      nonce:
                        description: With the controller's key, it gives this VM's bootstrap token.
                        type: string
                    required:
                    - node
                    - nonce
                    type: object
                  revision:
                    description: A digest of the inputs that a VM cannot change without being replaced.
                    type: string
                  sealed:
                    description: >-
                      The inline init file, the variables and any credentials, readable by one host
                      alone.
                    properties:
                      ciphertext:
                        type: string
                      credentials:
                        description: A salted digest of the credentials.
                        type: string
                      recipient:
                        description: The start of a digest of the host's public key.
                        type: string
                      values:
                        description: A salted digest of the variables that came from Secrets and ConfigMaps.
                        type: string
                    required:
                    - ciphertext
                    - recipient
                    type: object
                  shape:
                    description: What a restart can change.
                    properties:
                      cpuModel:
                        nullable: true
                        type: string
                      cpus:
                        format: int32
                        type: integer
                      devices:
                        description: Their names, in order.
                        items:
                          type: string
                        type: array
                      disk:
                        maxLength: 24
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                        type: string
                      memory:
                        maxLength: 24
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                        type: string
                      volumes:
                        items:
                          properties:
                            adoptFrom:
                              description: The site whose volume of this name the host is to take over.
                              nullable: true
                              type: string
                            exists:
                              description: The volume has held data, so a missing file is a loss and no empty one is made.
                              type: boolean
                            name:
                              type: string
                            pool:
                              nullable: true
                              type: string
                            restore:
                              description: The backup to fill it from, if it is new. No empty one is made then.
                              maxLength: 64
                              nullable: true
                              pattern: ^(latest|[0-9a-fA-F]{8,64})$
                              type: string
                            size:
                              maxLength: 24
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                              type: string
                          required:
                          - name
                          - size
                          type: object
                        type: array
                    required:
                    - cpus
                    - memory
                    type: object
                  sshAuthorizedKeys:
                    items:
                      type: string
                    type: array
                  tpm:
                    type: boolean
                required:
                - firmware
                - image
                - revision
                - sealed
                - shape
                type: object
              operation:
                description: The NodeOperation that its host is to carry out. Taking it away cancels it.
                nullable: true
                properties:
                  action:
                    enum:
                    - Restart
                    - Stop
                    - Start
                    - Backup
                    - Restore
                    - Move
                    type: string
                  backup:
                    description: The one to restore.
                    maxLength: 64
                    pattern: ^(latest|[0-9a-fA-F]{8,64})$
                    type: string
                  uid:
                    type: string
                required:
                - action
                - uid
                type: object
              ordinal:
                format: int32
                type: integer
              ports:
                description: The services' ports, which must answer before a roll-out moves on.
                items:
                  format: int32
                  type: integer
                type: array
              probes:
                description: For those of the ports that do not have the default probe.
                items:
                  description: A service's probe, as its host is told of it.
                  properties:
                    port:
                      format: int32
                      type: integer
                    probe:
                      properties:
                        every:
                          description: "At least 1s. Default: 10s, and as often as 1s for a service that is new or has just failed."
                          maxLength: 24
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        failures:
                          description: "How many must fail in a row before the service counts as down. Default: 3."
                          format: int32
                          maximum: 100.0
                          minimum: 1.0
                          type: integer
                        path:
                          description: "An HTTP GET of this path must give a status from 200 to 399. Default: a TCP connection."
                          maxLength: 256
                          nullable: true
                          pattern: ^/[!-~]*$
                          type: string
                      type: object
                  required:
                  - port
                  - probe
                  type: object
                type: array
              site:
                description: >-
                  The id of the cluster or standalone host. With namespace and name it is the
                  VM's identity.
                type: string
              sources:
                description: Other hosts to ask for the newest of those VMs' files.
                nullable: true
                properties:
                  peers:
                    items:
                      properties:
                        address:
                          type: string
                        fetching:
                          description: It had only been told to fetch the image, and may not have begun.
                          type: boolean
                        host:
                          type: string
                        key:
                          description: The public key that it must prove.
                          type: string
                      required:
                      - address
                      - host
                      - key
                      type: object
                    type: array
                  ticket:
                    description: The controller's word that one host may have these files for one namespace.
                    properties:
                      digests:
                        items:
                          pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                          type: string
                        type: array
                      signature:
                        type: string
                    required:
                    - digests
                    - signature
                    type: object
                required:
                - peers
                - ticket
                type: object
              state:
                enum:
                - Present
                - Absent
                type: string
              stopTimeout:
                maxLength: 24
                pattern: ^([0-9]+(ms|s|m|h|d))+$
                type: string
              vm:
                description: The VM to run. Absent until the instance is placed.
                nullable: true
                properties:
                  containers:
                    items:
                      description: A container as its host is told of it. Its command and variables are sealed.
                      properties:
                        image:
                          description: A file to fetch, held to the bytes that its revision first resolved to.
                          properties:
                            digest:
                              nullable: true
                              pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                              type: string
                            from:
                              description: A file to fetch, and how to check it.
                              properties:
                                hash:
                                  description: "The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL."
                                  maxLength: 4096
                                  nullable: true
                                  type: string
                                member:
                                  description: "The path of the disk to take from an archive that holds several. Default: its boot disk."
                                  maxLength: 1024
                                  minLength: 1
                                  nullable: true
                                  type: string
                                secretRef:
                                  description: A Secret with credentials for the URL.
                                  nullable: true
                                  properties:
                                    name:
                                      description: A Secret in the NodeConfig's namespace.
                                      type: string
                                  required:
                                  - name
                                  type: object
                                signature:
                                  description: Demands an OpenPGP signature on the checksum file or on the file itself.
                                  nullable: true
                                  properties:
                                    keys:
                                      description: The public keys to trust, ASCII-armoured.
                                      maxLength: 524288
                                      minLength: 1
                                      type: string
                                    url:
                                      description: A detached signature. Leave it out when the checksum file is clear-signed.
                                      maxLength: 4096
                                      nullable: true
                                      type: string
                                  required:
                                  - keys
                                  type: object
                                url:
                                  description: An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
                                  maxLength: 4096
                                  minLength: 1
                                  type: string
                              required:
                              - url
                              type: object
                          required:
                          - from
                          type: object
                        name:
                          type: string
                        volumeMounts:
                          items:
                            properties:
                              mountPath:
                                description: An absolute path in the container.
                                maxLength: 1024
                                type: string
                              name:
                                description: The volume's name. An empty volume is formatted.
                                maxLength: 20
                                type: string
                              readOnly:
                                type: boolean
                            required:
                            - mountPath
                            - name
                            type: object
                          type: array
                      required:
                      - image
                      - name
                      type: object
                    type: array
                  firmware:
                    enum:
                    - bios
                    - uefi
                    - uefi-secure
                    type: string
                  image:
                    description: A file to fetch, held to the bytes that its revision first resolved to.
                    properties:
                      digest:
                        nullable: true
                        pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                        type: string
                      from:
                        description: A file to fetch, and how to check it.
                        properties:
                          hash:
                            description: "The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL."
                            maxLength: 4096
                            nullable: true
                            type: string
                          member:
                            description: "The path of the disk to take from an archive that holds several. Default: its boot disk."
                            maxLength: 1024
                            minLength: 1
                            nullable: true
                            type: string
                          secretRef:
                            description: A Secret with credentials for the URL.
                            nullable: true
                            properties:
                              name:
                                description: A Secret in the NodeConfig's namespace.
                                type: string
                            required:
                            - name
                            type: object
                          signature:
                            description: Demands an OpenPGP signature on the checksum file or on the file itself.
                            nullable: true
                            properties:
                              keys:
                                description: The public keys to trust, ASCII-armoured.
                                maxLength: 524288
                                minLength: 1
                                type: string
                              url:
                                description: A detached signature. Leave it out when the checksum file is clear-signed.
                                maxLength: 4096
                                nullable: true
                                type: string
                            required:
                            - keys
                            type: object
                          url:
                            description: An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
                            maxLength: 4096
                            minLength: 1
                            type: string
                        required:
                        - url
                        type: object
                    required:
                    - from
                    type: object
                  initFile:
                    description: A file to fetch, held to the bytes that its revision first resolved to.
                    nullable: true
                    properties:
                      digest:
                        nullable: true
                        pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                        type: string
                      from:
                        description: A file to fetch, and how to check it.
                        properties:
                          hash:
                            description: "The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL."
                            maxLength: 4096
                            nullable: true
                            type: string
                          member:
                            description: "The path of the disk to take from an archive that holds several. Default: its boot disk."
                            maxLength: 1024
                            minLength: 1
                            nullable: true
                            type: string
                          secretRef:
                            description: A Secret with credentials for the URL.
                            nullable: true
                            properties:
                              name:
                                description: A Secret in the NodeConfig's namespace.
                                type: string
                            required:
                            - name
                            type: object
                          signature:
                            description: Demands an OpenPGP signature on the checksum file or on the file itself.
                            nullable: true
                            properties:
                              keys:
                                description: The public keys to trust, ASCII-armoured.
                                maxLength: 524288
                                minLength: 1
                                type: string
                              url:
                                description: A detached signature. Leave it out when the checksum file is clear-signed.
                                maxLength: 4096
                                nullable: true
                                type: string
                            required:
                            - keys
                            type: object
                          url:
                            description: An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
                            maxLength: 4096
                            minLength: 1
                            type: string
                        required:
                        - url
                        type: object
                    required:
                    - from
                    type: object
                  initFormat:
                    enum:
                    - Auto
                    - Script
                    - Raw
                    - Bake
                    type: string
                  interfaces:
                    items:
                      properties:
                        address:
                          nullable: true
                          type: string
                        bridged:
                          type: boolean
                        gateway:
                          nullable: true
                          type: string
                        lease:
                          description: Present on a NodeNetwork. It is no part of the revision.
                          nullable: true
                          properties:
                            address:
                              description: With the length of the network's prefix.
                              type: string
                            bridge:
                              description: Absent on an overlay.
                              nullable: true
                              type: string
                            network:
                              type: string
                            vlan:
                              format: int32
                              nullable: true
                              type: integer
                          required:
                          - address
                          - network
                          type: object
                        link:
                          description: The name of a libvirt network, a bridge or a NodeNetwork.
                          type: string
                        mac:
                          maxLength: 17
                          nullable: true
                          pattern: ^[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){5}$
                          type: string
                        mtu:
                          format: int32
                          nullable: true
                          type: integer
                        nameservers:
                          items:
                            type: string
                          type: array
                        nodeNetwork:
                          type: boolean
                        prefix:
                          description: The libvirt network is created with these addresses, if it is absent.
                          nullable: true
                          type: string
                        searchDomains:
                          items:
                            type: string
                          type: array
                      required:
                      - link
                      type: object
                    type: array
                  join:
                    description: One VM's part in it.
                    nullable: true
                    properties:
                      node:
                        description: The name that its Node must register under.
                        type: string
                      nonce:
                        description: With the controller's key, it gives this VM's bootstrap token.
                        type: string
                    required:
                    - node
                    - nonce
                    type: object
                  revision:
                    description: A digest of the inputs that a VM cannot change without being replaced.
                    type: string
                  sealed:
                    description: >-
                      The inline init file, the variables and any credentials, readable by one host
                      alone.
                    properties:
                      ciphertext:
                        type: string
                      credentials:
                        description: A salted digest of the credentials.
                        type: string
                      recipient:
                        description: The start of a digest of the host's public key.
                        type: string
                      values:
                        description: A salted digest of the variables that came from Secrets and ConfigMaps.
                        type: string
                    required:
                    - ciphertext
                    - recipient
                    type: object
                  shape:
                    description: What a restart can change.
                    properties:
                      cpuModel:
                        nullable: true
                        type: string
                      cpus:
                        format: int32
                        type: integer
                      devices:
                        description: Their names, in order.
                        items:
                          type: string
                        type: array
                      disk:
                        maxLength: 24
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                        type: string
                      memory:
                        maxLength: 24
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                        type: string
                      volumes:
                        items:
                          properties:
                            adoptFrom:
                              description: The site whose volume of this name the host is to take over.
                              nullable: true
                              type: string
                            exists:
                              description: The volume has held data, so a missing file is a loss and no empty one is made.
                              type: boolean
                            name:
                              type: string
                            pool:
                              nullable: true
                              type: string
                            restore:
                              description: The backup to fill it from, if it is new. No empty one is made then.
                              maxLength: 64
                              nullable: true
                              pattern: ^(latest|[0-9a-fA-F]{8,64})$
                              type: string
                            size:
                              maxLength: 24
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                              type: string
                          required:
                          - name
                          - size
                          type: object
                        type: array
                    required:
                    - cpus
                    - memory
                    type: object
                  sshAuthorizedKeys:
                    items:
                      type: string
                    type: array
                  tpm:
                    type: boolean
                required:
                - firmware
                - image
                - revision
                - sealed
                - shape
                type: object
            required:
            - config
            - incarnation
            - initTimeout
            - ordinal
            - site
            - state
            - stopTimeout
            type: object
          status:
            nullable: true
            properties:
              addresses:
                items:
                  type: string
                type: array
              baked:
                description: The image that has been made of a bake VM's disk.
                nullable: true
                pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                type: string
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              containers:
                description: The containers' images, in their order.
                items:
                  properties:
                    digest:
                      description: Of the bytes as downloaded.
                      nullable: true
                      pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                      type: string
                    progress:
                      nullable: true
                      properties:
                        bytes:
                          format: int64
                          type: integer
                        total:
                          format: int64
                          nullable: true
                          type: integer
                      required:
                      - bytes
                      type: object
                    verified:
                      default: false
                      description: False when the user gave no hash or signature to check the bytes against.
                      type: boolean
                  type: object
                type: array
              image:
                nullable: true
                properties:
                  digest:
                    description: Of the bytes as downloaded.
                    nullable: true
                    pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                    type: string
                  progress:
                    nullable: true
                    properties:
                      bytes:
                        format: int64
                        type: integer
                      total:
                        format: int64
                        nullable: true
                        type: integer
                    required:
                    - bytes
                    type: object
                  verified:
                    default: false
                    description: False when the user gave no hash or signature to check the bytes against.
                    type: boolean
                type: object
              init:
                nullable: true
                properties:
                  exitCode:
                    description: Absent if the init never finished.
                    format: int32
                    nullable: true
                    type: integer
                  logTail:
                    default: ""
                    description: The end of its output, with known secret values masked.
                    type: string
                type: object
              initFile:
                nullable: true
                properties:
                  digest:
                    description: Of the bytes as downloaded.
                    nullable: true
                    pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                    type: string
                  progress:
                    nullable: true
                    properties:
                      bytes:
                        format: int64
                        type: integer
                      total:
                        format: int64
                        nullable: true
                        type: integer
                    required:
                    - bytes
                    type: object
                  verified:
                    default: false
                    description: False when the user gave no hash or signature to check the bytes against.
                    type: boolean
                type: object
              lastBackup:
                description: The last that succeeded.
                nullable: true
                properties:
                  id:
                    type: string
                  time:
                    description: The moment that it shows, by its host's clock.
                    format: date-time
                    type: string
                required:
                - id
                - time
                type: object
              move:
                description: What an instance's host has on disk of a move.
                nullable: true
                properties:
                  id:
                    type: string
                  outcome:
                    enum:
                    - Failed
                    - SentCold
                    - SentLive
                    - Arrived
                    - Missing
                    type: string
                required:
                - id
                - outcome
                type: object
              next:
                nullable: true
                properties:
                  containers:
                    description: The containers' images, in their order.
                    items:
                      properties:
                        digest:
                          description: Of the bytes as downloaded.
                          nullable: true
                          pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                          type: string
                        progress:
                          nullable: true
                          properties:
                            bytes:
                              format: int64
                              type: integer
                            total:
                              format: int64
                              nullable: true
                              type: integer
                          required:
                          - bytes
                          type: object
                        verified:
                          default: false
                          description: False when the user gave no hash or signature to check the bytes against.
                          type: boolean
                      type: object
                    type: array
                  failure:
                    description: Why the last try failed.
                    nullable: true
                    properties:
                      message:
                        type: string
                      reason:
                        type: string
                    required:
                    - message
                    - reason
                    type: object
                  image:
                    nullable: true
                    properties:
                      digest:
                        description: Of the bytes as downloaded.
                        nullable: true
                        pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                        type: string
                      progress:
                        nullable: true
                        properties:
                          bytes:
                            format: int64
                            type: integer
                          total:
                            format: int64
                            nullable: true
                            type: integer
                        required:
                        - bytes
                        type: object
                      verified:
                        default: false
                        description: False when the user gave no hash or signature to check the bytes against.
                        type: boolean
                    type: object
                  initFile:
                    nullable: true
                    properties:
                      digest:
                        description: Of the bytes as downloaded.
                        nullable: true
                        pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                        type: string
                      progress:
                        nullable: true
                        properties:
                          bytes:
                            format: int64
                            type: integer
                          total:
                            format: int64
                            nullable: true
                            type: integer
                        required:
                        - bytes
                        type: object
                      verified:
                        default: false
                        description: False when the user gave no hash or signature to check the bytes against.
                        type: boolean
                    type: object
                  ready:
                    description: Everything that the next VM needs is on the host, verified.
                    type: boolean
                  retrying:
                    description: The host will try again by itself.
                    type: boolean
                required:
                - ready
                type: object
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              operation:
                description: How far the host is with it.
                nullable: true
                properties:
                  backup:
                    type: string
                  cause:
                    description: Why something is as it is.
                    properties:
                      message:
                        type: string
                      reason:
                        type: string
                    required:
                    - message
                    - reason
                    type: object
                  phase:
                    enum:
                    - Pending
                    - Running
                    - Succeeded
                    - Failed
                    type: string
                  progress:
                    description: In percent.
                    format: int32
                    type: integer
                  uid:
                    type: string
                required:
                - cause
                - phase
                - progress
                - uid
                type: object
              phase:
                default: Pending
                enum:
                - Pending
                - Fetching
                - Starting
                - Initializing
                - Ready
                - Failed
                - Terminating
                - Unknown
                type: string
              restartCount:
                default: 0
                description: How often the VM was started again after it went down by itself.
                format: int64
                type: integer
              vm:
                description: The VM that exists on the host, if one does.
                nullable: true
                properties:
                  domain:
                    description: Its name in libvirt.
                    type: string
                  incarnation:
                    format: int64
                    type: integer
                  leases:
                    description: Its addresses on NodeNetworks.
                    items:
                      description: A VM's address on a NodeNetwork of its namespace.
                      properties:
                        address:
                          description: With the length of the network's prefix.
                          type: string
                        bridge:
                          description: Absent on an overlay.
                          nullable: true
                          type: string
                        network:
                          type: string
                        vlan:
                          format: int32
                          nullable: true
                          type: integer
                      required:
                      - address
                      - network
                      type: object
                    type: array
                  revision:
                    type: string
                  shape:
                    description: What a restart can change.
                    properties:
                      cpuModel:
                        nullable: true
                        type: string
                      cpus:
                        format: int32
                        type: integer
                      devices:
                        description: Their names, in order.
                        items:
                          type: string
                        type: array
                      disk:
                        maxLength: 24
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                        type: string
                      memory:
                        maxLength: 24
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                        type: string
                      volumes:
                        items:
                          properties:
                            adoptFrom:
                              description: The site whose volume of this name the host is to take over.
                              nullable: true
                              type: string
                            exists:
                              description: The volume has held data, so a missing file is a loss and no empty one is made.
                              type: boolean
                            name:
                              type: string
                            pool:
                              nullable: true
                              type: string
                            restore:
                              description: The backup to fill it from, if it is new. No empty one is made then.
                              maxLength: 64
                              nullable: true
                              pattern: ^(latest|[0-9a-fA-F]{8,64})$
                              type: string
                            size:
                              maxLength: 24
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                              type: string
                          required:
                          - name
                          - size
                          type: object
                        type: array
                    required:
                    - cpus
                    - memory
                    type: object
                  sshKeys:
                    description: A digest of the `sshAuthorizedKeys` that it was made with.
                    nullable: true
                    type: string
                  sshUser:
                    description: The account that was given SSH keys, if any were given.
                    nullable: true
                    type: string
                  values:
                    description: "`sealed.values` as it was when the VM was made."
                    type: string
                required:
                - domain
                - incarnation
                - revision
                - shape
                type: object
            type: object
        required:
        - spec
        title: NodeInstance
        type: object
    selectableFields:
    - jsonPath: .spec.host
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: nodevolumes.nodeboot.dev
spec:
  group: nodeboot.dev
  names:
    categories:
    - nodeboot
    kind: NodeVolume
    plural: nodevolumes
    singular: nodevolume
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.host
      name: Host
      type: string
    - jsonPath: .spec.size
      name: Size
      type: string
    - jsonPath: .spec.reclaim
      name: Reclaim
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A volume and its host. It outlives its NodeConfig. Deleting it deletes the data.
        properties:
          spec:
            properties:
              host:
                type: string
              instance:
                description: The NodeInstance that it belongs to.
                type: string
              name:
                description: Its name in the NodeConfig.
                type: string
              pool:
                nullable: true
                type: string
              reclaim:
                enum:
                - Retain
                - Delete
                type: string
              site:
                type: string
              size:
                maxLength: 24
                pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                type: string
            required:
            - host
            - instance
            - name
            - reclaim
            - site
            - size
            type: object
          status:
            nullable: true
            properties:
              message:
                description: What is about to happen to the data, and how to call that off.
                type: string
              phase:
                enum:
                - Pending
                - InUse
                - Released
                - Lost
                - Terminating
                type: string
            required:
            - phase
            type: object
        required:
        - spec
        title: NodeVolume
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: exposures.exposure.socialweb.computer
spec:
  group: exposure.socialweb.computer
  names:
    categories:
    - nodeboot
    kind: Exposure
    plural: exposures
    singular: exposure
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .spec.hostname
      name: Hostname
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="IngressRegistered")].status
      name: IngressRegistered
      type: string
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Publishes one service of a NodeConfig.
        properties:
          spec:
            properties:
              auth:
                properties:
                  allowedDIDs:
                    description: Who may call. `*` is any proven DID.
                    items:
                      type: string
                    type: array
                  required:
                    nullable: true
                    type: boolean
                type: object
              floatingAddress:
                description: |-
                  In local mode, an unused IPv4 address on the hosts' network. One host holds it at a time, and
                  spreads callers over all replicas.
                format: ipv4
                nullable: true
                type: string
              hostname:
                description: The host name served.
                type: string
              ingressAddress:
                description: The relay's HOST[:PORT].
                type: string
              ingressDial:
                description: The address that is really dialled for the relay.
                type: string
              ingressRef:
                description: A relay named in the controller's settings.
                type: string
              mode:
                default: local
                description: "local: listen on each host that has a Ready replica. ingress: dial out to a relay."
                enum:
                - local
                - ingress
                type: string
              path:
                description: The path prefix served.
                type: string
              port:
                description: "The port to listen on in local mode. Default: one is leased, and kept."
                format: int32
                maximum: 65535.0
                minimum: 1.0
                nullable: true
                type: integer
              publicHost:
                description: "The public URL's base domain. Default: the relay's host."
                type: string
              publishNotReadyAddresses:
                description: Also serves replicas that run and are not Ready, such as one whose init failed.
                type: boolean
              serviceRef:
                description: NAMESPACE/NODECONFIG/SERVICE. Without the first part, the `default` namespace.
                type: string
              suspend:
                description: Stops serving.
                type: boolean
              tls:
                properties:
                  caBundle:
                    description: PEM of the CAs whose client certificates count as authenticated.
                    type: string
                  certRef:
                    description: "A TLS Secret, as NAMESPACE/NAME, or as NAME in the service's namespace. Default: our own CA."
                    type: string
                  enabled:
                    type: boolean
                  hostnames:
                    description: The names in the certificate, when no `certRef` is given.
                    items:
                      type: string
                    type: array
                type: object
            required:
            - mode
            - serviceRef
            type: object
          status:
            nullable: true
            properties:
              address:
                description: SCHEME://HOST:PORT[PATH]
                type: string
              audience:
                description: What callers' tokens must name as their audience.
                type: string
              ca:
                description: PEM of our own CA, when the certificate is from that.
                type: string
              conditions:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              endpoint:
                description: HOST:PORT
                type: string
              floatingAddress:
                description: The floating address that it has been given.
                nullable: true
                type: string
              holder:
                description: The host that holds its floating address.
                type: string
              ingress:
                nullable: true
                properties:
                  did:
                    default: ""
                    type: string
                  host:
                    default: ""
                    type: string
                  relay:
                    default: ""
                    type: string
                  url:
                    default: ""
                    type: string
                type: object
              phase:
                default: Pending
                enum:
                - Pending
                - Ready
                - Failed
                type: string
              port:
                description: The port that it holds in local mode.
                format: int32
                nullable: true
                type: integer
              ready:
                default: false
                type: boolean
              service:
                description: NAME.NAMESPACE.svc:PORT, at which pods reach it.
                type: string
              subscriber:
                nullable: true
                properties:
                  closeCode:
                    format: int32
                    nullable: true
                    type: integer
                  lastError:
                    type: string
                  registeredAt:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    nullable: true
                    type: string
                  relayVersion:
                    type: string
                  state:
                    default: connecting
                    enum:
                    - connecting
                    - registered
                    - reconnecting
                    - waiting
                    - closed
                    type: string
                type: object
            type: object
        required:
        - spec
        title: Exposure
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: nodehosts.nodeboot.dev
spec:
  group: nodeboot.dev
  names:
    categories:
    - nodeboot
    kind: NodeHost
    plural: nodehosts
    singular: nodehost
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .spec.availability
      name: Availability
      type: string
    - jsonPath: .status.conditions[?(@.type=="SafeToReboot")].status
      name: SafeToReboot
      type: string
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .status.architecture
      name: Arch
      type: string
    - jsonPath: .status.virtType
      name: Virt
      type: string
    - jsonPath: .status.capacity.cpus
      name: CPUs
      type: integer
    - jsonPath: .status.allocated.cpus
      name: Allocated-CPUs
      type: integer
    - jsonPath: .status.capacity.memory
      name: Memory
      type: string
    - jsonPath: .status.allocated.memory
      name: Allocated-Memory
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A libvirt host. Its daemon creates it.
        properties:
          spec:
            properties:
              availability:
                default: Active
                description: "Cordoned: no new VMs. Maintenance: VMs stop in place. Drained: VMs move, or are made anew elsewhere."
                enum:
                - Active
                - Cordoned
                - Maintenance
                - Drained
                type: string
              discards:
                description: Volumes whose data is to be deleted. Written by the controller.
                items:
                  properties:
                    uid:
                      description: The NodeVolume's UID.
                      type: string
                    volume:
                      properties:
                        instance:
                          description: >-
                            An object's namespace and name. The namespace of a cluster-scoped object is
                            empty.
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                        name:
                          type: string
                        site:
                          type: string
                      required:
                      - instance
                      - name
                      - site
                      type: object
                  required:
                  - uid
                  - volume
                  type: object
                type: array
              leftBehind:
                description: >-
                  Instances that were let go here, until the status lists their VMs. Written by
                  the controller.
                items:
                  description: >-
                    An object's namespace and name. The namespace of a cluster-scoped object is
                    empty.
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                  required:
                  - name
                  - namespace
                  type: object
                type: array
              membership:
                description: Written by the controller.
                nullable: true
                properties:
                  controllerKey:
                    description: What other hosts' tickets are signed with.
                    type: string
                  heartbeat:
                    description: How often to renew it.
                    maxLength: 24
                    pattern: ^([0-9]+(ms|s|m|h|d))+$
                    type: string
                  namespace:
                    description: Where its Lease goes.
                    type: string
                required:
                - controllerKey
                - heartbeat
                - namespace
                type: object
              moveTickets:
                description: The VMs that other hosts may send it. Written by the controller.
                items:
                  description: Lets one other host send one VM, for as long as it is in the target's spec.
                  properties:
                    copy:
                      description: >-
                        One move's copy of a VM and its volumes, on the host that sends it or on the
                        one that gets it.
                      properties:
                        id:
                          description: The move's.
                          type: string
                        instance:
                          description: >-
                            An object's namespace and name. The namespace of a cluster-scoped object is
                            empty.
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                        site:
                          type: string
                      required:
                      - id
                      - instance
                      - site
                      type: object
                    mayBeLive:
                      type: boolean
                    sender:
                      description: The public key that the sender must prove.
                      type: string
                  required:
                  - copy
                  - mayBeLive
                  - sender
                  type: object
                type: array
              networks:
                description: The NodeNetworks that have a lease on this host. Written by the controller.
                items:
                  description: Tells a NodeNetwork from another site's of the same name.
                  properties:
                    key:
                      description: >-
                        An object's namespace and name. The namespace of a cluster-scoped object is
                        empty.
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    site:
                      type: string
                  required:
                  - key
                  - site
                  type: object
                type: array
              prewarm:
                description: Files to cache ahead. Written by the controller.
                items:
                  description: A NodeConfig's files, for a host to cache and keep.
                  properties:
                    config:
                      description: >-
                        An object's namespace and name. The namespace of a cluster-scoped object is
                        empty.
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    containers:
                      items:
                        description: A file to fetch, held to the bytes that its revision first resolved to.
                        properties:
                          digest:
                            nullable: true
                            pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                            type: string
                          from:
                            description: A file to fetch, and how to check it.
                            properties:
                              hash:
                                description: "The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL."
                                maxLength: 4096
                                nullable: true
                                type: string
                              member:
                                description: "The path of the disk to take from an archive that holds several. Default: its boot disk."
                                maxLength: 1024
                                minLength: 1
                                nullable: true
                                type: string
                              secretRef:
                                description: A Secret with credentials for the URL.
                                nullable: true
                                properties:
                                  name:
                                    description: A Secret in the NodeConfig's namespace.
                                    type: string
                                required:
                                - name
                                type: object
                              signature:
                                description: Demands an OpenPGP signature on the checksum file or on the file itself.
                                nullable: true
                                properties:
                                  keys:
                                    description: The public keys to trust, ASCII-armoured.
                                    maxLength: 524288
                                    minLength: 1
                                    type: string
                                  url:
                                    description: A detached signature. Leave it out when the checksum file is clear-signed.
                                    maxLength: 4096
                                    nullable: true
                                    type: string
                                required:
                                - keys
                                type: object
                              url:
                                description: An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
                                maxLength: 4096
                                minLength: 1
                                type: string
                            required:
                            - url
                            type: object
                        required:
                        - from
                        type: object
                      type: array
                    image:
                      description: A file to fetch, held to the bytes that its revision first resolved to.
                      properties:
                        digest:
                          nullable: true
                          pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                          type: string
                        from:
                          description: A file to fetch, and how to check it.
                          properties:
                            hash:
                              description: "The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL."
                              maxLength: 4096
                              nullable: true
                              type: string
                            member:
                              description: "The path of the disk to take from an archive that holds several. Default: its boot disk."
                              maxLength: 1024
                              minLength: 1
                              nullable: true
                              type: string
                            secretRef:
                              description: A Secret with credentials for the URL.
                              nullable: true
                              properties:
                                name:
                                  description: A Secret in the NodeConfig's namespace.
                                  type: string
                              required:
                              - name
                              type: object
                            signature:
                              description: Demands an OpenPGP signature on the checksum file or on the file itself.
                              nullable: true
                              properties:
                                keys:
                                  description: The public keys to trust, ASCII-armoured.
                                  maxLength: 524288
                                  minLength: 1
                                  type: string
                                url:
                                  description: A detached signature. Leave it out when the checksum file is clear-signed.
                                  maxLength: 4096
                                  nullable: true
                                  type: string
                              required:
                              - keys
                              type: object
                            url:
                              description: An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
                              maxLength: 4096
                              minLength: 1
                              type: string
                          required:
                          - url
                          type: object
                      required:
                      - from
                      type: object
                    initFile:
                      description: A file to fetch, held to the bytes that its revision first resolved to.
                      nullable: true
                      properties:
                        digest:
                          nullable: true
                          pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                          type: string
                        from:
                          description: A file to fetch, and how to check it.
                          properties:
                            hash:
                              description: "The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL."
                              maxLength: 4096
                              nullable: true
                              type: string
                            member:
                              description: "The path of the disk to take from an archive that holds several. Default: its boot disk."
                              maxLength: 1024
                              minLength: 1
                              nullable: true
                              type: string
                            secretRef:
                              description: A Secret with credentials for the URL.
                              nullable: true
                              properties:
                                name:
                                  description: A Secret in the NodeConfig's namespace.
                                  type: string
                              required:
                              - name
                              type: object
                            signature:
                              description: Demands an OpenPGP signature on the checksum file or on the file itself.
                              nullable: true
                              properties:
                                keys:
                                  description: The public keys to trust, ASCII-armoured.
                                  maxLength: 524288
                                  minLength: 1
                                  type: string
                                url:
                                  description: A detached signature. Leave it out when the checksum file is clear-signed.
                                  maxLength: 4096
                                  nullable: true
                                  type: string
                              required:
                              - keys
                              type: object
                            url:
                              description: An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
                              maxLength: 4096
                              minLength: 1
                              type: string
                          required:
                          - url
                          type: object
                      required:
                      - from
                      type: object
                    sealed:
                      description: The files' credentials, if they have any.
                      nullable: true
                      properties:
                        ciphertext:
                          type: string
                        credentials:
                          description: A salted digest of the credentials.
                          type: string
                        recipient:
                          description: The start of a digest of the host's public key.
                          type: string
                        values:
                          description: A salted digest of the variables that came from Secrets and ConfigMaps.
                          type: string
                      required:
                      - ciphertext
                      - recipient
                      type: object
                    sources:
                      description: The hosts to ask for a VM's files before their origin.
                      nullable: true
                      properties:
                        peers:
                          items:
                            properties:
                              address:
                                type: string
                              fetching:
                                description: It had only been told to fetch the image, and may not have begun.
                                type: boolean
                              host:
                                type: string
                              key:
                                description: The public key that it must prove.
                                type: string
                            required:
                            - address
                            - host
                            - key
                            type: object
                          type: array
                        ticket:
                          description: The controller's word that one host may have these files for one namespace.
                          properties:
                            digests:
                              items:
                                pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                                type: string
                              type: array
                            signature:
                              type: string
                          required:
                          - digests
                          - signature
                          type: object
                      required:
                      - peers
                      - ticket
                      type: object
                    template:
                      description: The revision, leaving out each instance's own networks.
                      type: string
                  required:
                  - config
                  - image
                  - template
                  type: object
                type: array
              routes:
                description: The Exposures that this host serves. Written by the controller.
                items:
                  description: An Exposure, resolved for a host.
                  properties:
                    config:
                      description: The NodeConfig whose Ready replicas on this host answer.
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    door:
                      description: Without it, connections are passed on as they are.
                      nullable: true
                      properties:
                        caBundle:
                          type: string
                        floatingAddress:
                          nullable: true
                          type: string
                        generation:
                          description: The Exposure's, which the host repeats in its status.
                          format: int64
                          nullable: true
                          type: integer
                        guard:
                          nullable: true
                          properties:
                            allowed:
                              items:
                                type: string
                              type: array
                            audience:
                              type: string
                          required:
                          - allowed
                          - audience
                          type: object
                        hostnames:
                          description: None means any.
                          items:
                            type: string
                          type: array
                        keys:
                          description: A route's private key, and any certificate for it, readable by one host alone.
                          nullable: true
                          properties:
                            ciphertext:
                              type: string
                            fingerprint:
                              description: A digest of the host's public key and of what they were made from.
                              type: string
                            renewAt:
                              description: For a certificate from our own CA.
                              format: date-time
                              nullable: true
                              type: string
                          required:
                          - ciphertext
                          - fingerprint
                          type: object
                        path:
                          type: string
                        peers:
                          description: The other hosts that callers are spread over, and that may send theirs here.
                          items:
                            properties:
                              address:
                                description: Its peer port.
                                type: string
                              key:
                                type: string
                              replicas:
                                description: Its share of the callers.
                                format: int32
                                type: integer
                            required:
                            - address
                            - key
                            - replicas
                            type: object
                          type: array
                        peersOnly:
                          description: It has no port and no relay, and takes callers only from its peers.
                          type: boolean
                        protocol:
                          enum:
                          - http
                          - tcp
                          type: string
                        publishNotReadyAddresses:
                          description: Replicas that run and are not Ready answer too.
                          type: boolean
                        relay:
                          nullable: true
                          properties:
                            address:
                              description: HOST[:PORT]
                              type: string
                            dial:
                              type: string
                          required:
                          - address
                          type: object
                        shut:
                          description: A placeholder, which only reserves its name and path on a shared port.
                          type: boolean
                        tls:
                          type: boolean
                      required:
                      - protocol
                      type: object
                    exposure:
                      type: string
                    port:
                      description: The port to listen on. 0 with a relay.
                      format: int32
                      type: integer
                    site:
                      type: string
                    targetPort:
                      format: int32
                      type: integer
                  required:
                  - config
                  - exposure
                  - port
                  - site
                  - targetPort
                  type: object
                type: array
              staleCopies:
                description: What moves have left here, to be deleted. Written by the controller.
                items:
                  description: >-
                    One move's copy of a VM and its volumes, on the host that sends it or on the
                    one that gets it.
                  properties:
                    id:
                      description: The move's.
                      type: string
                    instance:
                      description: >-
                        An object's namespace and name. The namespace of a cluster-scoped object is
                        empty.
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    site:
                      type: string
                  required:
                  - id
                  - instance
                  - site
                  type: object
                type: array
              tombstones:
                description: >-
                  Instances that were made anew elsewhere while this host was silent. Written by
                  the controller.
                items:
                  description: Has the host stop a VM and keep its disk.
                  properties:
                    instance:
                      description: >-
                        An object's namespace and name. The namespace of a cluster-scoped object is
                        empty.
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    site:
                      type: string
                    uid:
                      description: The UID of the NodeInstance that the VM belonged to.
                      type: string
                  required:
                  - instance
                  - site
                  - uid
                  type: object
                type: array
            type: object
          status:
            nullable: true
            properties:
              address:
                description: Where callers reach this host's Exposures.
                nullable: true
                type: string
              allocated:
                default:
                  cpus: 0
                  memory: "0"
                description: What all its VMs have been given, `taken` included.
                properties:
                  cpus:
                    format: int32
                    type: integer
                  memory:
                    maxLength: 24
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                    type: string
                required:
                - cpus
                - memory
                type: object
              architecture:
                type: string
              arrivals:
                items:
                  description: >-
                    A whole copy that a host has been sent, and whose instance it has not been
                    handed yet.
                  properties:
                    hasRun:
                      type: boolean
                    id:
                      description: The move's.
                      type: string
                  required:
                  - hasRun
                  - id
                  type: object
                type: array
              capacity:
                properties:
                  cpus:
                    format: int32
                    type: integer
                  memory:
                    maxLength: 24
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                    type: string
                required:
                - cpus
                - memory
                type: object
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              devices:
                description: The PCI devices that its operator has named.
                items:
                  description: One IOMMU group. A VM gets all of it or none.
                  properties:
                    addresses:
                      description: Its PCI functions.
                      items:
                        type: string
                      type: array
                    fault:
                      description: Why no VM can have it.
                      nullable: true
                      type: string
                    name:
                      type: string
                    orphan:
                      description: That VM's domain, if it is among the host's `orphans`.
                      nullable: true
                      type: string
                    taken:
                      description: By a VM that has no NodeInstance here.
                      type: boolean
                  required:
                  - addresses
                  - name
                  type: object
                type: array
              discarded:
                description: The UIDs of the discards that are done.
                items:
                  type: string
                type: array
              features:
                description: The optional features that its daemon supports.
                items:
                  type: string
                type: array
              floatingAddresses:
                description: The floating addresses that it holds.
                items:
                  type: string
                type: array
              heeded:
                description: >-
                  The UIDs of the tombstones, and the ids of the stale copies, that it has seen
                  to.
                items:
                  type: string
                type: array
              images:
                description: The most recently used of the cached images.
                items:
                  properties:
                    digest:
                      pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                      type: string
                    namespaces:
                      description: Those that have proved access to it. Empty for an image that is public.
                      items:
                        type: string
                      type: array
                  required:
                  - digest
                  type: object
                type: array
              orphanImages:
                additionalProperties:
                  pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                  type: string
                description: By an orphan's domain, the baked image that it was made of.
                type: object
              orphanLeases:
                additionalProperties:
                  items:
                    description: A VM's address on a NodeNetwork of its namespace.
                    properties:
                      address:
                        description: With the length of the network's prefix.
                        type: string
                      bridge:
                        description: Absent on an overlay.
                        nullable: true
                        type: string
                      network:
                        type: string
                      vlan:
                        format: int32
                        nullable: true
                        type: integer
                    required:
                    - address
                    - network
                    type: object
                  type: array
                description: By an orphan's domain, its addresses on NodeNetworks.
                type: object
              orphanOwners:
                additionalProperties:
                  type: string
                description: By an orphan's domain, the UID of the NodeInstance that it was made for.
                type: object
              orphans:
                description: VMs of ours that no object asks for. They are left alone.
                items:
                  properties:
                    domain:
                      type: string
                    instance:
                      description: >-
                        An object's namespace and name. The namespace of a cluster-scoped object is
                        empty.
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    resources:
                      default:
                        cpus: 0
                        memory: "0"
                      properties:
                        cpus:
                          format: int32
                          type: integer
                        memory:
                          maxLength: 24
                          pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                          type: string
                      required:
                      - cpus
                      - memory
                      type: object
                    revision:
                      description: An instance with this identity and revision adopts it.
                      type: string
                    site:
                      type: string
                    superseded:
                      description: It was stopped because its instance was made anew on another host.
                      type: boolean
                    values:
                      description: "`sealed.values` as it was when the VM was made."
                      type: string
                  required:
                  - domain
                  - instance
                  - site
                  type: object
                type: array
              peer:
                description: Where a host serves its cache to the others.
                nullable: true
                properties:
                  key:
                    type: string
                  port:
                    description: Absent when it cannot listen.
                    format: int32
                    nullable: true
                    type: integer
                required:
                - key
                type: object
              prewarm:
                items:
                  description: How far one host is with one [`Prewarm`].
                  properties:
                    config:
                      description: >-
                        An object's namespace and name. The namespace of a cluster-scoped object is
                        empty.
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    files:
                      properties:
                        containers:
                          description: The containers' images, in their order.
                          items:
                            properties:
                              digest:
                                description: Of the bytes as downloaded.
                                nullable: true
                                pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                                type: string
                              progress:
                                nullable: true
                                properties:
                                  bytes:
                                    format: int64
                                    type: integer
                                  total:
                                    format: int64
                                    nullable: true
                                    type: integer
                                required:
                                - bytes
                                type: object
                              verified:
                                default: false
                                description: False when the user gave no hash or signature to check the bytes against.
                                type: boolean
                            type: object
                          type: array
                        failure:
                          description: Why the last try failed.
                          nullable: true
                          properties:
                            message:
                              type: string
                            reason:
                              type: string
                          required:
                          - message
                          - reason
                          type: object
                        image:
                          nullable: true
                          properties:
                            digest:
                              description: Of the bytes as downloaded.
                              nullable: true
                              pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                              type: string
                            progress:
                              nullable: true
                              properties:
                                bytes:
                                  format: int64
                                  type: integer
                                total:
                                  format: int64
                                  nullable: true
                                  type: integer
                              required:
                              - bytes
                              type: object
                            verified:
                              default: false
                              description: False when the user gave no hash or signature to check the bytes against.
                              type: boolean
                          type: object
                        initFile:
                          nullable: true
                          properties:
                            digest:
                              description: Of the bytes as downloaded.
                              nullable: true
                              pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                              type: string
                            progress:
                              nullable: true
                              properties:
                                bytes:
                                  format: int64
                                  type: integer
                                total:
                                  format: int64
                                  nullable: true
                                  type: integer
                              required:
                              - bytes
                              type: object
                            verified:
                              default: false
                              description: False when the user gave no hash or signature to check the bytes against.
                              type: boolean
                          type: object
                        ready:
                          description: Everything that the next VM needs is on the host, verified.
                          type: boolean
                        retrying:
                          description: The host will try again by itself.
                          type: boolean
                      required:
                      - ready
                      type: object
                    template:
                      type: string
                  required:
                  - config
                  - files
                  - template
                  type: object
                type: array
              publicKey:
                description: What instances' init files and variables are sealed to.
                type: string
              releasedLeases:
                description: The `releaseId` of each Held lease whose address no VM here has.
                items:
                  type: string
                type: array
              room:
                description: >-
                  What may be placed here, besides `capacity.memory`. Absent on a host with no
                  cluster.
                nullable: true
                properties:
                  bridges:
                    default: []
                    items:
                      type: string
                    type: array
                  cpu:
                    description: >-
                      A digest of the CPU that guests see by default. They move live between hosts
                      that have the same.
                    type: string
                  cpuModels:
                    description: The values of `cpuModel` that it can run.
                    items:
                      type: string
                    type: array
                  cpus:
                    format: int32
                    type: integer
                  disk:
                    description: For root disks, and volumes that name no pool.
                    maxLength: 24
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                    type: string
                  diskIsFull:
                    description: Less than the reserve is really free.
                    type: boolean
                  lacksContainerRuntime:
                    description: The host has no container runtime to hand to its guests.
                    type: boolean
                  networks:
                    default: []
                    items:
                      type: string
                    type: array
                  pools:
                    additionalProperties:
                      maxLength: 24
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                      type: string
                    type: object
                  secureBoot:
                    type: boolean
                  tpm:
                    type: boolean
                  uefi:
                    default: false
                    type: boolean
                required:
                - cpus
                - disk
                type: object
              routes:
                items:
                  properties:
                    exposure:
                      type: string
                    fault:
                      description: Why callers would not reach the service. Absent when they would.
                      nullable: true
                      properties:
                        message:
                          type: string
                        reason:
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    generation:
                      description: That of the route's configuration.
                      format: int64
                      nullable: true
                      type: integer
                    listening:
                      type: boolean
                    port:
                      format: int32
                      type: integer
                    subscriber:
                      nullable: true
                      properties:
                        closeCode:
                          format: int32
                          nullable: true
                          type: integer
                        lastError:
                          type: string
                        registeredAt:
                          description: >-
                            Time is a wrapper around time.Time which supports correct marshaling to YAML
                            and JSON.  Wrappers are provided for many of the factory methods that the time
                            package offers.
                          format: date-time
                          nullable: true
                          type: string
                        relayVersion:
                          type: string
                        state:
                          default: connecting
                          enum:
                          - connecting
                          - registered
                          - reconnecting
                          - waiting
                          - closed
                          type: string
                      type: object
                  required:
                  - exposure
                  - listening
                  - port
                  type: object
                type: array
              taken:
                description: "Taken by VMs that have no NodeInstance here: orphans, and those of another site."
                properties:
                  cpus:
                    format: int32
                    type: integer
                  memory:
                    maxLength: 24
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                    type: string
                required:
                - cpus
                - memory
                type: object
              virtType:
                description: kvm, or qemu for emulation.
                type: string
              volumes:
                description: The volumes on this host's disks.
                items:
                  properties:
                    claimed:
                      description: An instance that the reader of this status does not know has it.
                      type: boolean
                    id:
                      properties:
                        instance:
                          description: >-
                            An object's namespace and name. The namespace of a cluster-scoped object is
                            empty.
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                        name:
                          type: string
                        site:
                          type: string
                      required:
                      - instance
                      - name
                      - site
                      type: object
                    size:
                      maxLength: 24
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                      type: string
                  required:
                  - id
                  - size
                  type: object
                type: array
            required:
            - architecture
            - capacity
            - publicKey
            - virtType
            type: object
        required:
        - spec
        title: NodeHost
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: unapproved, the group of a published schema
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: applications.sfmesh.k8s.io
spec:
  group: sfmesh.k8s.io
  names:
    categories:
    - nodeboot
    kind: Application
    plural: applications
    singular: application
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.readyServices
      name: Services
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Services whose containers run in VMs. Each service becomes a NodeConfig.
        properties:
          spec:
            properties:
              description:
                type: string
              location:
                description: Selects hosts by topology.kubernetes.io/region, if any host has that label.
                type: string
              osImage:
                description: "The OS that the containers run on. Default: that of --application-image."
                nullable: true
                properties:
                  hash:
                    description: "The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL."
                    maxLength: 4096
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        give hex (SHA-256 or SHA-512), sha256:HEX, sha512:HEX, or the URL or path of a
                        checksum file
                      rule: "self.matches(r'(?i)^\\s*((sha256\\s*:\\s*)?[0-9a-f]{64}|(sha512\\s*:\\s*)?[0-9a-f]{128}|[^: ]*(\\.|sum)[^: ]*|.*/.*)?\\s*$')"
                  member:
                    description: "The path of the disk to take from an archive that holds several. Default: its boot disk."
                    maxLength: 1024
                    minLength: 1
                    nullable: true
                    type: string
                  secretRef:
                    description: A Secret with credentials for the URL.
                    nullable: true
                    properties:
                      name:
                        description: A Secret in the NodeConfig's namespace.
                        type: string
                    required:
                    - name
                    type: object
                  signature:
                    description: Demands an OpenPGP signature on the checksum file or on the file itself.
                    nullable: true
                    properties:
                      keys:
                        description: The public keys to trust, ASCII-armoured.
                        maxLength: 524288
                        minLength: 1
                        type: string
                      url:
                        description: A detached signature. Leave it out when the checksum file is clear-signed.
                        maxLength: 4096
                        nullable: true
                        type: string
                    required:
                    - keys
                    type: object
                  url:
                    description: An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
                    maxLength: 4096
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: the scheme is not supported; use https, http, file, gs, s3, oci or docker
                      rule: "!self.matches('^[^/]*://') || self.matches('^ *(?i:https?|file|gs|s3|oci|docker)://')"
                required:
                - url
                type: object
              resourceGroup:
                description: Accepted, and without effect.
                type: string
              services:
                items:
                  properties:
                    backup:
                      description: Where the volumes are backed up to, and how often.
                      nullable: true
                      properties:
                        every:
                          description: "How often to back each instance up; 1m at least. Default: only on demand."
                          maxLength: 24
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        keep:
                          description: "How many of each instance's backups to keep. Default: all."
                          format: int32
                          minimum: 1.0
                          nullable: true
                          type: integer
                        repository:
                          description: "A restic repository: s3://BUCKET/PATH, or a folder on each host. It is created if it is absent."
                          maxLength: 1024
                          minLength: 1
                          type: string
                        secretRef:
                          description: A Secret with the repository's `password`, and any credentials for S3.
                          properties:
                            name:
                              description: A Secret in the NodeConfig's namespace.
                              type: string
                          required:
                          - name
                          type: object
                      required:
                      - repository
                      - secretRef
                      type: object
                    codePackages:
                      description: They run together in each VM, and share its network.
                      items:
                        properties:
                          command:
                            description: Run in place of the image's Entrypoint and Cmd.
                            items:
                              type: string
                            type: array
                          endPoints:
                            description: Each gets an Exposure.
                            items:
                              properties:
                                expose:
                                  description: "The Exposure's spec, without `serviceRef`. Default: local mode."
                                  properties:
                                    auth:
                                      properties:
                                        allowedDIDs:
                                          description: Who may call. `*` is any proven DID.
                                          items:
                                            type: string
                                          type: array
                                        required:
                                          nullable: true
                                          type: boolean
                                      type: object
                                    floatingAddress:
                                      description: |-
                                        In local mode, an unused IPv4 address on the hosts' network. One host holds it at a time, and
                                        spreads callers over all replicas.
                                      format: ipv4
                                      nullable: true
                                      type: string
                                    hostname:
                                      description: The host name served.
                                      type: string
                                    ingressAddress:
                                      description: The relay's HOST[:PORT].
                                      type: string
                                    ingressDial:
                                      description: The address that is really dialled for the relay.
                                      type: string
                                    ingressRef:
                                      description: A relay named in the controller's settings.
                                      type: string
                                    mode:
                                      default: local
                                      description: "local: listen on each host that has a Ready replica. ingress: dial out to a relay."
                                      enum:
                                      - local
                                      - ingress
                                      type: string
                                    path:
                                      description: The path prefix served.
                                      type: string
                                    port:
                                      description: "The port to listen on in local mode. Default: one is leased, and kept."
                                      format: int32
                                      maximum: 65535.0
                                      minimum: 1.0
                                      nullable: true
                                      type: integer
                                    publicHost:
                                      description: "The public URL's base domain. Default: the relay's host."
                                      type: string
                                    publishNotReadyAddresses:
                                      description: Also serves replicas that run and are not Ready, such as one whose init failed.
                                      type: boolean
                                    suspend:
                                      description: Stops serving.
                                      type: boolean
                                    tls:
                                      properties:
                                        caBundle:
                                          description: PEM of the CAs whose client certificates count as authenticated.
                                          type: string
                                        certRef:
                                          description: "A TLS Secret, as NAMESPACE/NAME, or as NAME in the service's namespace. Default: our own CA."
                                          type: string
                                        enabled:
                                          type: boolean
                                        hostnames:
                                          description: The names in the certificate, when no `certRef` is given.
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                  type: object
                                name:
                                  type: string
                                port:
                                  format: int64
                                  maximum: 65535.0
                                  minimum: 1.0
                                  type: integer
                                probe:
                                  description: "How its host checks that it is alive. Default: a TCP connection."
                                  properties:
                                    every:
                                      description: "At least 1s. Default: 10s, and as often as 1s for a service that is new or has just failed."
                                      maxLength: 24
                                      nullable: true
                                      pattern: ^([0-9]+(ms|s|m|h|d))+$
                                      type: string
                                    failures:
                                      description: "How many must fail in a row before the service counts as down. Default: 3."
                                      format: int32
                                      maximum: 100.0
                                      minimum: 1.0
                                      type: integer
                                    path:
                                      description: "An HTTP GET of this path must give a status from 200 to 399. Default: a TCP connection."
                                      maxLength: 256
                                      nullable: true
                                      pattern: ^/[!-~]*$
                                      type: string
                                  type: object
                                protocol:
                                  description: "Default: tcp."
                                  enum:
                                  - http
                                  - tcp
                                  - null
                                  nullable: true
                                  type: string
                              required:
                              - name
                              - port
                              type: object
                            type: array
                          endpoints:
                            description: Another spelling of endPoints.
                            items:
                              properties:
                                expose:
                                  description: "The Exposure's spec, without `serviceRef`. Default: local mode."
                                  properties:
                                    auth:
                                      properties:
                                        allowedDIDs:
                                          description: Who may call. `*` is any proven DID.
                                          items:
                                            type: string
                                          type: array
                                        required:
                                          nullable: true
                                          type: boolean
                                      type: object
                                    floatingAddress:
                                      description: |-
                                        In local mode, an unused IPv4 address on the hosts' network. One host holds it at a time, and
                                        spreads callers over all replicas.
                                      format: ipv4
                                      nullable: true
                                      type: string
                                    hostname:
                                      description: The host name served.
                                      type: string
                                    ingressAddress:
                                      description: The relay's HOST[:PORT].
                                      type: string
                                    ingressDial:
                                      description: The address that is really dialled for the relay.
                                      type: string
                                    ingressRef:
                                      description: A relay named in the controller's settings.
                                      type: string
                                    mode:
                                      default: local
                                      description: "local: listen on each host that has a Ready replica. ingress: dial out to a relay."
                                      enum:
                                      - local
                                      - ingress
                                      type: string
                                    path:
                                      description: The path prefix served.
                                      type: string
                                    port:
                                      description: "The port to listen on in local mode. Default: one is leased, and kept."
                                      format: int32
                                      maximum: 65535.0
                                      minimum: 1.0
                                      nullable: true
                                      type: integer
                                    publicHost:
                                      description: "The public URL's base domain. Default: the relay's host."
                                      type: string
                                    publishNotReadyAddresses:
                                      description: Also serves replicas that run and are not Ready, such as one whose init failed.
                                      type: boolean
                                    suspend:
                                      description: Stops serving.
                                      type: boolean
                                    tls:
                                      properties:
                                        caBundle:
                                          description: PEM of the CAs whose client certificates count as authenticated.
                                          type: string
                                        certRef:
                                          description: "A TLS Secret, as NAMESPACE/NAME, or as NAME in the service's namespace. Default: our own CA."
                                          type: string
                                        enabled:
                                          type: boolean
                                        hostnames:
                                          description: The names in the certificate, when no `certRef` is given.
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                  type: object
                                name:
                                  type: string
                                port:
                                  format: int64
                                  maximum: 65535.0
                                  minimum: 1.0
                                  type: integer
                                probe:
                                  description: "How its host checks that it is alive. Default: a TCP connection."
                                  properties:
                                    every:
                                      description: "At least 1s. Default: 10s, and as often as 1s for a service that is new or has just failed."
                                      maxLength: 24
                                      nullable: true
                                      pattern: ^([0-9]+(ms|s|m|h|d))+$
                                      type: string
                                    failures:
                                      description: "How many must fail in a row before the service counts as down. Default: 3."
                                      format: int32
                                      maximum: 100.0
                                      minimum: 1.0
                                      type: integer
                                    path:
                                      description: "An HTTP GET of this path must give a status from 200 to 399. Default: a TCP connection."
                                      maxLength: 256
                                      nullable: true
                                      pattern: ^/[!-~]*$
                                      type: string
                                  type: object
                                protocol:
                                  description: "Default: tcp."
                                  enum:
                                  - http
                                  - tcp
                                  - null
                                  nullable: true
                                  type: string
                              required:
                              - name
                              - port
                              type: object
                            type: array
                          env:
                            description: Added to the image's Env.
                            items:
                              properties:
                                name:
                                  maxLength: 128
                                  pattern: ^[ -<>-~]+$
                                  type: string
                                value:
                                  nullable: true
                                  type: string
                                valueFrom:
                                  nullable: true
                                  properties:
                                    configMapKeyRef:
                                      nullable: true
                                      properties:
                                        key:
                                          type: string
                                        name:
                                          type: string
                                        optional:
                                          description: Does without it when the object or its key is missing.
                                          type: boolean
                                      required:
                                      - key
                                      - name
                                      type: object
                                    secretKeyRef:
                                      nullable: true
                                      properties:
                                        key:
                                          type: string
                                        name:
                                          type: string
                                        optional:
                                          description: Does without it when the object or its key is missing.
                                          type: boolean
                                      required:
                                      - key
                                      - name
                                      type: object
                                  type: object
                              required:
                              - name
                              type: object
                            type: array
                          image:
                            description: As Docker names it, such as nginx:1.27 or registry:5000/a/b@sha256:HEX.
                            type: string
                          name:
                            type: string
                          secretRef:
                            description: A Secret with the registry's login.
                            nullable: true
                            properties:
                              name:
                                description: A Secret in the NodeConfig's namespace.
                                type: string
                            required:
                            - name
                            type: object
                          volumeMounts:
                            description: Which of the service's volumes it sees, and where.
                            items:
                              properties:
                                mountPath:
                                  description: An absolute path in the container.
                                  maxLength: 1024
                                  type: string
                                name:
                                  description: The volume's name. An empty volume is formatted.
                                  maxLength: 20
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - mountPath
                              - name
                              type: object
                            maxItems: 16
                            type: array
                        required:
                        - image
                        - name
                        type: object
                      type: array
                    cpus:
                      description: "Virtual CPUs for each VM. Default: 1."
                      format: int32
                      minimum: 0.0
                      type: integer
                    description:
                      type: string
                    memory:
                      description: "Memory for each VM. Default: 1Gi."
                      maxLength: 24
                      nullable: true
                      pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                      type: string
                    name:
                      description: The other services reach it by this name.
                      type: string
                    networks:
                      description: |-
                        NodeNetworks, bridges or libvirt networks, each a name or {metadata: {name}, spec:
                        {networkAddressPrefix}}. A libvirt network with a prefix is created where it is absent. Default: libvirt's network `default`.
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    osType:
                      description: "Only Linux can be run. Default: Linux."
                      type: string
                    replicaCount:
                      default: 1
                      description: "How many VMs to run. Default: 1."
                      format: int32
                      minimum: 0.0
                      type: integer
                    volumes:
                      description: Disks that outlive each VM, for the code packages to mount.
                      items:
                        properties:
                          name:
                            description: At most 20 characters, the length of a virtio serial number.
                            pattern: ^[a-z0-9]([a-z0-9-]{0,18}[a-z0-9])?$
                            type: string
                          onForeignData:
                            description: |-
                              What to do when the volume is new here, and a host has one of its name from another
                              standalone host or cluster. Adopt: take that over. Ignore: start empty. Default: Refuse.
                            enum:
                            - Refuse
                            - Adopt
                            - Ignore
                            type: string
                          pool:
                            description: "A folder that the host's daemon names with `--pool`. Default: the data folder."
                            maxLength: 253
                            nullable: true
                            type: string
                          reclaim:
                            description: "Delete: the data goes with the NodeConfig or the replica. Default: Retain."
                            enum:
                            - Retain
                            - Delete
                            type: string
                          restore:
                            description: "`latest`, or a backup's id: fills the volume from `backup` when it is first made."
                            maxLength: 64
                            nullable: true
                            pattern: ^(latest|[0-9a-fA-F]{8,64})$
                            type: string
                          size:
                            maxLength: 24
                            pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                            type: string
                            x-kubernetes-validations:
                            - message: the least is 1Mi
                              rule: "!quantity(self).isLessThan(quantity('1Mi'))"
                        required:
                        - name
                        - size
                        type: object
                      maxItems: 16
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 64
                type: array
            type: object
          status:
            nullable: true
            properties:
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              readyServices:
                default: ""
                description: READY/ALL
                type: string
              services:
                items:
                  properties:
                    addresses:
                      description: Those of its endpoints' Exposures.
                      items:
                        type: string
                      type: array
                    cause:
                      description: Why it is not Ready.
                      nullable: true
                      properties:
                        message:
                          type: string
                        reason:
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    name:
                      type: string
                    nodeConfig:
                      type: string
                    readyReplicas:
                      format: int32
                      type: integer
                    replicas:
                      description: How many are wanted.
                      format: int32
                      type: integer
                  required:
                  - name
                  - nodeConfig
                  - readyReplicas
                  - replicas
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Application
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: nodeoperations.nodeboot.dev
spec:
  group: nodeboot.dev
  names:
    categories:
    - nodeboot
    kind: NodeOperation
    plural: nodeoperations
    singular: nodeoperation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.instance
      name: Instance
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress
      name: Progress
      type: integer
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One thing to do to one instance, once. Deleting it cancels it.
        properties:
          spec:
            properties:
              backup:
                description: Backs all its volumes up, as they are at one moment.
                nullable: true
                type: object
              instance:
                description: The name of a NodeInstance in the same namespace.
                maxLength: 253
                minLength: 1
                type: string
              move:
                description: Moves the VM, with its root disk and its volumes, to another host.
                nullable: true
                properties:
                  mode:
                    description: "Live: it runs throughout. Cold: it is shut down meanwhile. Default: Auto, live where it can be."
                    enum:
                    - Auto
                    - Live
                    - Cold
                    type: string
                  to:
                    description: "A NodeHost. It needs a privileged namespace. Default: the scheduler's choice."
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                type: object
              restart:
                description: Shuts the VM down, and starts it again.
                nullable: true
                type: object
              restore:
                description: Replaces its volumes with those of a backup. The VM is shut down for that.
                nullable: true
                properties:
                  backup:
                    description: "A backup's id. Default: latest."
                    maxLength: 64
                    nullable: true
                    pattern: ^(latest|[0-9a-fA-F]{8,64})$
                    type: string
                type: object
              start:
                description: Starts a VM that was stopped.
                nullable: true
                type: object
              stop:
                description: Shuts the VM down, and keeps it off until it is started.
                nullable: true
                type: object
            required:
            - instance
            type: object
            x-kubernetes-validations:
            - message: give one of restart, stop, start, backup, restore and move
              rule: "[has(self.restart), has(self.stop), has(self.start), has(self.backup), has(self.restore), has(self.move)].exists_one(given, given)"
            - message: it cannot be changed; create another
              rule: self == oldSelf
          status:
            nullable: true
            properties:
              backup:
                description: The id of the backup that it has made or restored.
                type: string
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              finishedAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
              host:
                description: The host that runs it.
                type: string
              instanceUid:
                description: The UID of the NodeInstance that it runs on. It never runs on another.
                type: string
              message:
                type: string
              phase:
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                type: string
              progress:
                description: In percent.
                format: int32
                type: integer
            required:
            - message
            - phase
            - progress
            type: object
        required:
        - spec
        title: NodeOperation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: nodenetworks.nodeboot.dev
spec:
  group: nodeboot.dev
  names:
    categories:
    - nodeboot
    kind: NodeNetwork
    plural: nodenetworks
    singular: nodenetwork
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.segment.prefix
      name: Prefix
      type: string
    - jsonPath: .status.segment.bridge
      name: Bridge
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "A network for the namespace's VMs, on all hosts: an overlay, or addresses on a bridge."
        properties:
          spec:
            default: {}
            properties:
              allowSpoofing:
                description: >-
                  Lets guests send from any MAC and address, and other protocols than IPv4 and
                  ARP.
                type: boolean
              bridge:
                description: A bridge that the hosts have. Without one, the network is an overlay.
                nullable: true
                pattern: ^[A-Za-z0-9_.-]{1,15}$
                type: string
              gateway:
                description: For VMs on a bridge. On an overlay, each host is the gateway.
                format: ipv4
                nullable: true
                type: string
              mtu:
                description: "Default, for an overlay: 50 less than that of each host's link."
                format: int32
                maximum: 65535.0
                minimum: 576.0
                nullable: true
                type: integer
              nameservers:
                description: For VMs on a bridge. On an overlay, each host is the name server.
                items:
                  maxLength: 45
                  type: string
                  x-kubernetes-validations:
                  - message: not an IP address
                    rule: isIP(self)
                maxItems: 8
                type: array
              prefix:
                description: "Its IPv4 addresses. An overlay's is from /20 to /29. Default: a /22 from --overlay-pool."
                format: cidr
                nullable: true
                pattern: ^[0-9./]+$
                type: string
              range:
                description: "FIRST-LAST: the addresses to lease. Default, for an overlay: all but the gateway's."
                maxLength: 40
                nullable: true
                pattern: >-
                  ^((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9]) ?- ?((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])$
                type: string
              vlan:
                description: Tags the VMs' frames on the bridge.
                format: int32
                maximum: 4094.0
                minimum: 1.0
                nullable: true
                type: integer
            type: object
            x-kubernetes-validations:
            - message: a bridge needs prefix and range
              rule: "!has(self.bridge) || has(self.prefix) && has(self.range)"
            - message: vlan, gateway and nameservers need a bridge
              rule: >-
                has(self.bridge) || !has(self.vlan) && !has(self.gateway) &&
                !has(self.nameservers)
            - message: a range needs a prefix
              rule: "!has(self.range) || has(self.prefix)"
          status:
            nullable: true
            properties:
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              hosts:
                additionalProperties:
                  type: string
                description: The addresses of the hosts that an overlay spans.
                type: object
              leases:
                description: In order of address.
                items:
                  properties:
                    address:
                      type: string
                    config:
                      description: The instance's NodeConfig.
                      type: string
                    host:
                      description: The one host on which a VM may have it.
                      type: string
                    instance:
                      type: string
                    movingTo:
                      description: The host that its VM is moving to while it runs.
                      type: string
                    releaseId:
                      description: Its host lists this in `releasedLeases` once no VM there has a Held address.
                      type: string
                    state:
                      description: |-
                        Reserved: no VM has it yet. Bound, Serving: the instance's VM has it. Held: its instance has
                        let it go, and a VM may still have it.
                      enum:
                      - Reserved
                      - Bound
                      - Serving
                      - Held
                      type: string
                    uid:
                      description: The UID of the one NodeInstance that a VM may be made for with it.
                      type: string
                  required:
                  - address
                  - instance
                  - state
                  type: object
                type: array
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              segment:
                description: The settings that hosts use. They stay while a change to the spec is refused.
                nullable: true
                properties:
                  allowSpoofing:
                    type: boolean
                  bridge:
                    nullable: true
                    type: string
                  gateway:
                    nullable: true
                    type: string
                  mtu:
                    format: int32
                    nullable: true
                    type: integer
                  nameservers:
                    items:
                      type: string
                    type: array
                  prefix:
                    type: string
                  range:
                    maxLength: 40
                    pattern: >-
                      ^((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9]) ?- ?((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])$
                    type: string
                  vlan:
                    format: int32
                    nullable: true
                    type: integer
                  vni:
                    description: An overlay's VXLAN network identifier. Absent on a standalone host.
                    format: int32
                    nullable: true
                    type: integer
                required:
                - prefix
                - range
                type: object
            type: object
        required:
        - spec
        title: NodeNetwork
        type: object
    served: true
    storage: true
    subresources:
      status: {}
