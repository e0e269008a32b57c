dependsOn:
- ../platform
checks:
- kind: rollout
  resource: statefulset/db
  description: the database is up
