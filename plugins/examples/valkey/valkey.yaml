# Three Valkey pods, each with a Sentinel, to try the plugin on. They keep no data across the loss of all three, and have no password.
apiVersion: v1
kind: Namespace
metadata: {name: valkey}
---
# Clients ask a Sentinel here for the primary's address.
apiVersion: v1
kind: Service
metadata: {name: valkey, namespace: valkey}
spec:
  selector: {app: valkey}
  ports: [{name: sentinel, port: 26379}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: valkey, namespace: valkey}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: valkey}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: valkey, namespace: valkey}
spec:
  replicas: 3
  serviceName: valkey
  selector: {matchLabels: {app: valkey}}
  template:
    metadata: {labels: {app: valkey}}
    spec:
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: valkey}}}
      volumes: [{name: data, emptyDir: {}}]
      initContainers:
        - name: configure
          image: valkey/valkey:9
          volumeMounts: &data [{name: data, mountPath: /data}]
          env:
            - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          command:
            - sh
            - -ec
            - |
              # Join the primary that the Sentinels know. If there are none, the first pod is the primary.
              while true; do
                primary=$(valkey-cli -t 1 -h "$VALKEY_SERVICE_HOST" -p 26379 sentinel get-master-addr-by-name mymaster | head -n 1)
                if [ -z "$primary" ] && [ "$NAME" = valkey-0 ]; then primary=$IP && break; fi
                if [ -n "$primary" ] && valkey-cli -t 1 -h "$primary" ping; then break; fi
                sleep 1
              done
              printf '%s\n' 'dir /data' 'appendonly yes' 'protected-mode no' 'repl-diskless-sync-delay 0' >/data/valkey.conf
              [ "$primary" = "$IP" ] || echo "replicaof $primary 6379" >>/data/valkey.conf
              # With a fixed id, a Sentinel replaces its former self in the others' count.
              printf '%s\n' 'dir /data' "sentinel myid $(printf %040d "${NAME##*-}")" "sentinel monitor mymaster $primary 6379 2" \
                'sentinel down-after-milliseconds mymaster 5000' 'sentinel failover-timeout mymaster 10000' >/data/sentinel.conf
      containers:
        - name: valkey
          image: valkey/valkey:9
          command: [valkey-server, /data/valkey.conf]
          volumeMounts: *data
          readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 2}
        - name: sentinel
          image: valkey/valkey:9
          command: [valkey-server, /data/sentinel.conf, --sentinel]
          volumeMounts: *data
          readinessProbe: {tcpSocket: {port: 26379}, periodSeconds: 2}
