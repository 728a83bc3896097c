# `certspan watch` on each control-plane node, dialling as that node from that node's addresses.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: certspan-watch
  namespace: certspan
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: certspan-watch }
  template:
    metadata:
      labels: { app.kubernetes.io/name: certspan-watch }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9793" }
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector: { node-role.kubernetes.io/control-plane: "" }
      tolerations: [{ operator: Exists }]
      containers:
        - name: watch
          image: certspan:0.1.0
          # On a cluster with no IPv4, listen on "[::]:9793".
          args: [watch, --file=/etc/certspan/cluster.toml, "--listen=:9793"]
          ports: [{ name: metrics, containerPort: 9793 }]
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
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
