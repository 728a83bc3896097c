# All that the operator may do: read Nodes, and keep objects in its own namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: certspan-etcd
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: certspan-operator
  namespace: certspan-etcd
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: certspan-operator
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: certspan-operator
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: certspan-operator }
subjects:
  - { kind: ServiceAccount, name: certspan-operator, namespace: certspan-etcd }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: certspan-operator
  namespace: certspan-etcd
rules:
  - { apiGroups: [""], resources: [secrets, configmaps], verbs: [list, watch, create, update, delete] }
  - { apiGroups: [events.k8s.io], resources: [events], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: certspan-operator
  namespace: certspan-etcd
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: certspan-operator }
subjects:
  - { kind: ServiceAccount, name: certspan-operator, namespace: certspan-etcd }
