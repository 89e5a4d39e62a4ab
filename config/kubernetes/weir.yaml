# Three brokers, for Kubernetes 1.28 or later. They need etcd, and the secret `weir`; docs/install.md has the steps.
apiVersion: v1
kind: Service
metadata:
  name: weir
spec:
  clusterIP: None
  # A broker is ready only once the others can reach it.
  publishNotReadyAddresses: true
  selector: { app: weir }
  ports:
    - { name: http, port: 8082 }
    - { name: kafka, port: 9092 }
    - { name: cluster, port: 9093 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: weir }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: weir
spec:
  serviceName: weir
  replicas: 3
  # After all have stopped, a partition is served only once two of its replicas are up.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: weir }
  template:
    metadata:
      labels: { app: weir }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: weir }
      containers:
        - name: weir
          image: registry.example/weir:0.1.0
          args: [serve, --config, /etc/weir/weir.toml, --log-format, json]
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: WEIR_CLUSTER_NODE_ID
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" } }
            - name: WEIR_CLUSTER_ADVERTISE
              value: $(POD).weir.$(NAMESPACE).svc:9093
            - name: WEIR_ADVERTISE_KAFKA
              value: $(POD).weir.$(NAMESPACE).svc:9092
          readinessProbe:
            httpGet: { path: /readyz, port: 8082 }
            periodSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/weir }
            - { name: settings, mountPath: /etc/weir, readOnly: true }
      volumes:
        - name: settings
          secret: { secretName: weir }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
