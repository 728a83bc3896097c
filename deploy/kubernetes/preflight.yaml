# `certspan preflight` on all control-plane nodes at once. Each pod prints its node's report.
apiVersion: batch/v1
kind: Job
metadata:
  name: certspan-preflight
  namespace: certspan
spec:
  # Set both to the number of nodes.
  completions: 3
  parallelism: 3
  # A node with findings is neither retried nor allowed to stop the others.
  completionMode: Indexed
  backoffLimitPerIndex: 0
  activeDeadlineSeconds: 600
  template:
    metadata:
      labels: { app.kubernetes.io/name: certspan-preflight }
    spec:
      restartPolicy: Never
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector: { node-role.kubernetes.io/control-plane: "" }
      tolerations: [{ operator: Exists }]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/name: certspan-preflight }
      containers:
        - name: preflight
          image: certspan:0.1.0
          args: [preflight, --file=/etc/certspan/cluster.toml, --wait=2m, --format=json]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            # For keys that belong to etcd's own user. The mount is read-only.
            capabilities: { drop: [ALL], add: [DAC_OVERRIDE] }
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 512Mi }
          volumeMounts:
            - { name: cluster, mountPath: /etc/certspan, readOnly: true }
            - { name: certificates, mountPath: /etc/kubernetes, readOnly: true }
      volumes:
        - name: cluster
          configMap: { name: certspan-cluster }
        # The cluster file's install-dir, here and in the mount above.
        - name: certificates
          hostPath: { path: /etc/kubernetes, type: Directory }
