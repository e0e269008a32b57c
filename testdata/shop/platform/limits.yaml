apiVersion: v1
kind: LimitRange
metadata:
  name: defaults
  namespace: shop
  labels:
    # The repository has the last word: a limit that was changed by hand is taken back.
    yolean.se/converge-mode: serverside-force
spec:
  limits:
  - type: Container
    default:
      memory: 256Mi
    defaultRequest:
      memory: 256Mi
