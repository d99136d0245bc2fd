# The decisions API, for CrowdSec's bouncers at http://tailsift-decisions:8081. It uses worker.yaml's settings.
# Set the image, put TAILSIFT_EDGE_DECISIONS_KEYS in the secret `tailsift`, and apply this file.
apiVersion: v1
kind: Service
metadata:
  name: tailsift-decisions
spec:
  selector:
    app.kubernetes.io/name: tailsift-decisions
  ports:
    - {name: api, port: 8081, targetPort: api}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tailsift-decisions
spec:
  # A bouncer is told only what has changed, so it must always reach the one pod that knows what it holds.
  replicas: 1
  serviceName: tailsift-decisions
  selector:
    matchLabels:
      app.kubernetes.io/name: tailsift-decisions
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tailsift-decisions
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: decisions
          image: registry.example/tailsift:0.1.0
          args: [decisions, --config, /etc/tailsift/tailsift.toml]
          env:
            - {name: TAILSIFT_EDGE_DECISIONS_LISTEN, value: "0.0.0.0:8081"}
            - {name: TAILSIFT_EDGE_DECISIONS_STATE, value: /var/lib/tailsift/decisions.json}
          envFrom:
            - secretRef:
                name: tailsift
          ports:
            - name: api
              containerPort: 8081
          readinessProbe:
            httpGet: {path: /health, port: api}
          resources:
            requests: {cpu: 50m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/tailsift, readOnly: true}
            - {name: sent, mountPath: /var/lib/tailsift}
      volumes:
        - name: settings
          configMap:
            name: tailsift
  volumeClaimTemplates:
    - metadata:
        name: sent
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Mi}
