# All that Crenel needs in a namespace. Apply it there, and bind it to each user:
#
#   crenel doctor --role | kubectl apply --namespace NAMESPACE -f -
#   kubectl create rolebinding crenel --namespace NAMESPACE --role crenel --user USER
#
# Whoever has it can enter every pod of the namespace, so give sandboxes a namespace of their own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: crenel
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, delete]
  # A WebSocket starts as a GET, and newer servers check `create` for it as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # Optional. Events say why a pod is slow to start, or why it has gone.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
