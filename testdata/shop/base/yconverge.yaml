dependsOn:
- ../migrate
checks:
- kind: rollout
  resource: deployment/web
  description: the web server is up
