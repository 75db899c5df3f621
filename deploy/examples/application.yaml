# A front end of two containers in one VM, which calls a back end by its name. The back end
# notes its starts on a volume.
#
# The controller, or `nodeboot up`, needs --application-image and --application-image-hash.
apiVersion: sfmesh.k8s.io/v1alpha1
kind: Application
metadata:
  name: shop
spec:
  description: A front end and a back end
  location: anywhere
  services:
    - name: front
      description: What callers reach
      osType: Linux
      replicaCount: 1
      memory: 512Mi
      codePackages:
        - name: proxy
          image: nginx:1.27
          command: [sh, -c, 'echo "$CONFIG" >/tmp/nginx.conf && exec nginx -c /tmp/nginx.conf']
          env:
            - name: CONFIG
              value: |
                daemon off;
                events {}
                http {
                  access_log /dev/stdout;
                  server { listen 80; location / { proxy_pass http://127.0.0.1:8081; } }
                }
          endPoints:
            - {name: http, port: 80, protocol: http}
        - name: page
          image: busybox:1.37
          command:
            - sh
            - -ec
            - |
              mkdir -p /www/cgi-bin
              cat >/www/cgi-bin/index.cgi <<'END'
              #!/bin/sh
              printf 'Content-Type: text/plain\r\n\r\n'
              echo "$NODEBOOT_NAME asked, and $(wget -q -O - http://back:8080) answered"
              END
              chmod +x /www/cgi-bin/index.cgi
              # Process 1 gets only the signals that it handles, and httpd handles none.
              trap exit TERM
              httpd -f -p 127.0.0.1:8081 -h /www & wait $!
    - name: back
      description: What the front end calls
      osType: Linux
      replicaCount: 1
      memory: 512Mi
      volumes:
        # It outlives the VM. With the default, Retain, it would outlive the Application too.
        - {name: data, size: 64Mi, reclaim: Delete}
      codePackages:
        - name: api
          image: busybox:1.37
          volumeMounts:
            - {name: data, mountPath: /data}
          command:
            - sh
            - -ec
            - |
              echo "$NODEBOOT_NAME" >/data/index.html
              date >>/data/starts
              trap exit TERM
              httpd -f -p 8080 -h /data & wait $!
          endPoints:
            # It must answer for the service to be Ready, and is not published.
            - {name: api, port: 8080, expose: {suspend: true}}
