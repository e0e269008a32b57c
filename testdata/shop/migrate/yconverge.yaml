dependsOn:
- ../db
checks:
- kind: wait
  resource: job/migrate
  for: condition=complete
  timeout: 2m
  description: the schema is up to date
