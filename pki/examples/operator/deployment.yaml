apiVersion: apps/v1
kind: Deployment
metadata:
  name: certspan-operator
  namespace: certspan-etcd
spec:
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: certspan-operator }
  template:
    metadata:
      labels: { app.kubernetes.io/name: certspan-operator }
    spec:
      serviceAccountName: certspan-operator
      # It holds the CAs' keys.
      nodeSelector: { node-role.kubernetes.io/control-plane: "" }
      tolerations: [{ key: node-role.kubernetes.io/control-plane, operator: Exists }]
      containers:
        - name: operator
          image: certspan:0.1.0
          # For a cluster that has no CA yet, add --create-ca.
          command: [certspan-operator, /etc/certspan/cluster.toml]
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 256Mi }
          volumeMounts:
            - { name: cluster, mountPath: /etc/certspan, readOnly: true }
      volumes:
        - name: cluster
          configMap: { name: certspan-cluster }
