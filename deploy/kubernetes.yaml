# Three utsuwa servers, which clients reach as utsuwa-0.utsuwa, utsuwa-1.utsuwa and utsuwa-2.utsuwa.
# docs/kubernetes.md explains the settings. The tests check this file against the API's schema and
# run its container under runc. It has not been tried on a cluster.

apiVersion: v1
kind: Service
metadata:
  name: utsuwa
  labels: &labels
    app.kubernetes.io/name: utsuwa
spec:
  # Headless, because a client must choose the server by the key.
  clusterIP: None
  # A name that vanished during a restart could stay unknown to clients for much longer.
  publishNotReadyAddresses: true
  selector: *labels
  ports:
    - { name: memcache, port: 11211 }
    - { name: metrics, port: 9150 }
---
# The cache has no passwords, so only labelled pods of this namespace may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: utsuwa
  labels: &labels
    app.kubernetes.io/name: utsuwa
spec:
  podSelector:
    matchLabels: *labels
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: memcache }]
      from:
        - podSelector:
            matchLabels: { utsuwa-client: "true" }
    - ports: [{ port: metrics }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: utsuwa
  labels: &labels
    app.kubernetes.io/name: utsuwa
spec:
  serviceName: utsuwa
  replicas: 3
  # The servers are independent, so they start together. Updates still take one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      # Enough to save 1 GiB at 10 MB/s. Raise it with --memory-limit.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      # Otherwise each Service whose name begins with utsuwa sets UTSUWA_ variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 11211
        runAsGroup: 11211
        fsGroup: 11211
        # Otherwise every start makes the saved cache writable by the group.
        fsGroupChangePolicy: OnRootMismatch
        # This blocks io_uring on most runtimes, and the server then runs on epoll.
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: utsuwa
          # Build it from the Dockerfile, and name your registry here.
          image: localhost/utsuwa:0.4.0
          command: [utsuwa]
          args:
            - --listen=*
            - --memory-limit=1024
            - --conn-limit=4096
            - --memory-file=/var/cache/utsuwa/memory
            - --metrics-listen=:9150
          ports:
            - { name: memcache, containerPort: 11211 }
            - { name: metrics, containerPort: 9150 }
          resources:
            # Each CPU gives one shard. The memory covers --memory-limit, 4 MiB for the program,
            # 33 MiB for each shard and 32 KiB for each connection.
            limits: &resources { cpu: "2", memory: 1280Mi }
            requests: *resources
          # /healthz passes if every shard answers within 3 s, even at the connection limit.
          # It does not pass until the saved cache is loaded, for which this allows 5 minutes.
          startupProbe:
            httpGet: &health { path: /healthz, port: metrics }
            timeoutSeconds: 4
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: *health
            timeoutSeconds: 4
            periodSeconds: 5
          # Restarting a stalled server loses its cache, so this waits for a minute.
          livenessProbe:
            httpGet: *health
            timeoutSeconds: 4
            periodSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cache, mountPath: /var/cache/utsuwa }
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 2Gi }
