# Set the image and the broker, then: kubectl apply -f deploy/kubernetes/
# Workers keep their state in Kafka, so they need no volume and no stable name.
# CrowdSec's bouncers need both, so bouncers/decisions.yaml serves them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tailsift
data:
  tailsift.toml: |
    [kafka]
    broker = "kafka:9092"

    [worker]
    listen = "0.0.0.0:9464"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tailsift-worker
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: tailsift
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tailsift
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tailsift
      containers:
        - name: worker
          image: registry.example/tailsift:0.1.0
          args: [worker, --config, /etc/tailsift/tailsift.toml]
          env:
            - {name: TAILSIFT_CONSOLE_STATE, value: /var/lib/tailsift-console/index}
          envFrom:
            # Such as TAILSIFT_KAFKA_PASSWORD, TAILSIFT_STATE_HASH_KEY and TAILSIFT_CONSOLE_TOKEN.
            - secretRef:
                name: tailsift
                optional: true
          ports:
            - name: metrics
              containerPort: 9464
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 20
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1450Mi}
            limits: {memory: 1450Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/tailsift, readOnly: true}
            - {name: kernels, mountPath: /var/cache/tailsift}
            - {name: token, mountPath: /var/lib/tailsift}
            - {name: console, mountPath: /var/lib/tailsift-console}
      volumes:
        - name: settings
          configMap:
            name: tailsift
        - name: kernels
          emptyDir: {sizeLimit: 100Mi}
        - name: token
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: console
          emptyDir: {sizeLimit: 600Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tailsift-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tailsift
