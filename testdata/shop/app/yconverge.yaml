checks:
- kind: exec
  command: >-
    kubectl --context="$CONTEXT" --namespace="$NAMESPACE"
    get pods --selector=app=web --output=jsonpath='{..image}' | grep -q web:1.4.0
  description: the pods run the release that was migrated for
